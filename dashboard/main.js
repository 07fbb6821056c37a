// The frame of the page: the login, the bar, and the choice of a view by the address after "#".
import { ADMIN, ApiError, call, logIn, logOut, may, session } from "./api.js";
import { auditView } from "./audit.js";
import { buildsView } from "./builds.js";
import { h, show } from "./dom.js";
import { messageOf } from "./format.js";
import { keysView } from "./keys.js";
import { quotasView } from "./quotas.js";
import { sandboxView } from "./sandbox.js";
import { sandboxesView } from "./sandboxes.js";
import { address, alertOf, button, empty, field, form, select, toast } from "./ui.js";

/** @type {{name: string, title: string, scope?: string, open: (place: Place) => void}[]} */
const VIEWS = [
    { name: "sandboxes", title: "Sandboxes", open: (place) => (place.path[0] ? sandboxView : sandboxesView)(place) },
    { name: "builds", title: "Builds", open: buildsView },
    { name: "keys", title: "Keys", scope: "manage", open: keysView },
    { name: "quotas", title: "Quotas", open: quotasView },
    { name: "audit", title: "Audit log", scope: "manage", open: auditView },
];

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const [links, switcher, main] = [h("nav", { "aria-label": "Views" }), h("span"), h("main", { tabindex: -1 })];
let visit = new AbortController();

function logo() {
    return h("span", { class: "logo" }, h("img", { src: "icon.svg", alt: "" }), "alcove");
}

function leave() {
    visit.abort();
    visit = new AbortController();
    for (const open of document.querySelectorAll("dialog")) open.close();
}

function readAddress() {
    const [, path = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
    try {
        return { path: path.split("/").map(decodeURIComponent), query: new URLSearchParams(query) };
    } catch {
        return { path: [path], query: new URLSearchParams() };
    }
}

function navigate() {
    if (!session.key) return;
    leave();
    const { path, query } = readAddress();
    const allowed = VIEWS.filter(({ scope }) => !scope || may(scope));
    const view = allowed.find(({ name }) => name === (path[0] || "sandboxes"));
    show(
        links,
        allowed.map((each) =>
            h("a", { href: address([each.name]), "aria-current": each === view && "page" }, each.title),
        ),
    );
    document.title = view ? `${view.title} · alcove` : "alcove";

    const focused = main.contains(document.activeElement) && document.activeElement;
    main.replaceChildren();
    if (view) view.open({ root: main, path: path.slice(1), query, signal: visit.signal });
    else main.append(empty("There is no such page", "Or your key's scopes do not allow it."));
    if (focused) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
}

/** @param {string} tenant */
function actFor(tenant) {
    session.tenant = tenant;
    sessionStorage.setItem("tenant", tenant);
}

async function offerTenants() {
    /** @type {{tenants: Tenant[]}} */
    const { tenants } = await call("GET", `${ADMIN}/tenants`, { everyTenant: true });
    const names = tenants.map(({ name }) => name).sort();
    const chosen = sessionStorage.getItem("tenant") ?? "";
    actFor(names.includes(chosen) ? chosen : (session.key?.tenant ?? ""));
    const choices = names.map((name) => [name]);
    const menu = select({ "aria-label": "Tenant" }, choices, session.tenant);
    menu.onchange = () => {
        actFor(menu.value);
        history.pushState(null, "", address(readAddress().path.slice(0, 1)));
        navigate();
    };
    switcher.replaceChildren(menu);
}

async function enter() {
    /** @type {Key} */
    const key = await call("GET", `${ADMIN}/whoami`, { everyTenant: true });
    Object.assign(session, { key, tenant: key.tenant });
    switcher.replaceChildren(key.tenant);
    if (may("admin")) await offerTenants();
    const user = h("span", { class: "faint minor", title: `Scopes: ${key.scopes.join(", ")}` }, key.name);
    const exit = button("Log out", () => logOut(""));
    app.replaceChildren(
        h("header", { class: "bar" }, logo(), links, h("div", { class: "tools" }, switcher, user, exit)),
        main,
    );
    navigate();
}

/** @param {string} why */
function askForLogin(why) {
    leave();
    main.replaceChildren();
    document.title = "Log in · alcove";
    /** @param {Record<string, string>} values */
    async function submit({ password }) {
        // A key is often pasted with a space, but a password may begin or end with one.
        await logIn(password.match(/^\s*(e2b_\w+)\s*$/)?.[1] ?? password).catch((error) => {
            throw error instanceof ApiError && error.status === 401
                ? new Error("that key or password is wrong")
                : error;
        });
        await enter().catch((error) => logOut(messageOf(error)));
    }
    const fields = [
        h("h1", {}, logo()),
        why && alertOf(why),
        field("API key or password", { name: "password", type: "password", required: true }),
        h(
            "p",
            { class: "faint" },
            "Ask the server's operator for a key. Theirs is in ",
            h("code", {}, "sudo alcove env"),
            ".",
        ),
    ];
    app.replaceChildren(
        h("main", { class: "card login" }, form(submit, fields, h("button", { class: "primary" }, "Log in"))),
    );
    app.querySelector("input")?.focus();
}

addEventListener("hashchange", navigate);
addEventListener("logout", (event) => askForLogin(/** @type {CustomEvent<string>} */ (event).detail));
addEventListener("tenants", () => offerTenants().catch((error) => toast(messageOf(error), "bad")));
if (!sessionStorage.getItem("token")) askForLogin("");
else await enter().catch((error) => sessionStorage.getItem("token") && logOut(messageOf(error)));
