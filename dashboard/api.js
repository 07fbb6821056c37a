// The login, and requests to both APIs. The token is in this tab's sessionStorage and in no cookie, so a browser never
// adds it to a request that another page makes.

export const ADMIN = "/admin/api/v1";
const RATE_RETRIES = 3;

export class ApiError extends Error {
    /** @param {number} status 0 if there was no reply. @param {string} message */
    constructor(status, message) {
        super(message);
        this.status = status;
    }
}

export const session = {
    /** @type {Key | null} */
    key: null,
    /** The one that an admin has switched to, or else the key's own. */
    tenant: "",
};

/** @param {string} scope */
export function may(scope) {
    return Boolean(session.key?.scopes.some((held) => held === scope || held === "admin"));
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
    return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** crypto.randomUUID() is missing from pages that came without TLS. */
export function randomId() {
    return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * @typedef {object} Options
 * @property {unknown} [body]
 * @property {AbortSignal} [signal]
 * @property {boolean} [everyTenant] Asks as the key itself, whichever tenant is chosen.
 */

/** @param {string} method @param {string} path @param {Options} options */
export async function request(method, path, { body, signal, everyTenant } = {}) {
    const token = sessionStorage.getItem("token");
    const headers = new Headers(token ? { Authorization: `Bearer ${token}`, "X-API-Key": token } : {});
    if (session.tenant && !everyTenant) headers.set("X-Alcove-Tenant", session.tenant);
    if (method !== "GET") headers.set("Idempotency-Key", randomId());
    if (body) headers.set("Content-Type", "application/json");
    /** @type {RequestInit} */
    const init = { method, headers, body: JSON.stringify(body), signal, cache: "no-store", credentials: "omit" };

    for (let retries = token ? RATE_RETRIES : 0; ; retries--) {
        const reply = await fetch(path, init).catch(() => {
            signal?.throwIfAborted();
            throw new ApiError(0, "the server cannot be reached");
        });
        if (reply.ok) return reply;
        const problem = await reply.json().catch(() => ({}));
        const wait = Number(reply.headers.get("Retry-After"));
        if (reply.status === 429 && wait && retries > 0 && problem.code !== "quota_exceeded") {
            await sleep(wait * 1000);
            continue;
        }
        if (reply.status === 401 && token === sessionStorage.getItem("token") && token) logOut("Your login has ended.");
        throw new ApiError(reply.status, problem.message ?? `the server answered with status ${reply.status}`);
    }
}

/** @param {string} method @param {string} path @param {Options} [options] */
export async function call(method, path, options) {
    const reply = await request(method, path, options);
    return reply.status === 204 ? null : reply.json();
}

/** @param {string} path @param {Record<string, string | number | null | undefined>} parameters */
export function withQuery(path, parameters) {
    const given = Object.entries(parameters).filter(([, value]) => value);
    const query = given.map((pair) => pair.map((part) => encodeURIComponent(String(part))).join("=")).join("&");
    return query ? `${path}?${query}` : path;
}

/**
 * Places an operation, and waits for its result.
 * @param {string} method @param {string} path @param {object} [body]
 */
export async function operate(method, path, body) {
    const { tenant } = session;
    const accepted = await call(method, path, { body });
    /** @type {Operation | undefined} */
    let operation = accepted.operation;
    for (let pause = 30; !operation?.completed_at; pause = Math.min(2 * pause, 1000)) {
        await sleep(pause);
        if (session.tenant !== tenant) throw new ApiError(0, `the operation goes on in the tenant ${tenant}`);
        operation = await call("GET", `/v1/operations/${accepted.operation_id}`);
    }
    if (operation.terminal_error) throw new ApiError(409, operation.terminal_error.message);
    return operation.result;
}

/** A sandbox's id in E2B's API. @param {string} id */
export function e2bId(id) {
    return id.replace("sbx_", "").replaceAll("-", "");
}

/** @param {string} password */
export async function logIn(password) {
    const { token } = await call("POST", "/auth/v1/sessions", { body: { password } });
    sessionStorage.setItem("token", token);
}

/** @param {string} why */
export function logOut(why) {
    sessionStorage.clear();
    Object.assign(session, { key: null, tenant: "" });
    dispatchEvent(new CustomEvent("logout", { detail: why }));
}

/** @param {Uint8Array} bytes */
export function toBase64(bytes) {
    let text = "";
    for (let at = 0; at < bytes.length; at += 8192) text += String.fromCharCode(...bytes.subarray(at, at + 8192));
    return btoa(text);
}
