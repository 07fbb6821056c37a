// The tenant's API keys.
import { ADMIN, call, logIn, may, session } from "./api.js";
import { h } from "./dom.js";
import { relative } from "./format.js";
import { badge, button, dialog, empty, field, heading, live, select, table } from "./ui.js";

const KEYS = `${ADMIN}/keys`;
const USUAL_SCOPES = ["sandboxes", "templates", "volumes", "secrets"];
const SERVER_SCOPES = ["metrics", "admin"];
const LIFETIMES = [
    ["", "Never"],
    ["1d", "In a day"],
    ["30d", "In 30 days"],
    ["90d", "In 90 days"],
    ["365d", "In a year"],
];
const GRACES = [
    ["", "At once"],
    ["1h", "In an hour"],
    ["1d", "In a day"],
    ["7d", "In a week"],
];

/** @param {string} scope */
function holds(scope) {
    return scope === "read" || may(scope);
}

/** @param {Key} key */
function reveal({ name, key }) {
    const secret = h("input", { readonly: true, value: key, "aria-label": "Key", class: "secret" });
    dialog(`The key ${name}`, [h("p", {}, "Copy it now: the server keeps only its digest."), secret], { verb: "Done" });
    secret.select();
}

function askToCreate() {
    const offered = ["read", ...USUAL_SCOPES, "manage", ...(session.tenant === "default" ? SERVER_SCOPES : [])].filter(
        holds,
    );
    const boxes = offered.map((name) => field(name, { name, type: "checkbox", checked: USUAL_SCOPES.includes(name) }));
    // A key can make none that outlasts it.
    const limit = session.key?.expires_at;
    const lifetimes = limit ? [["", "With your own key"], ...LIFETIMES.slice(1)] : LIFETIMES;
    const fields = [
        field("Name", { name: "name", required: true }),
        h("fieldset", {}, h("legend", {}, "Scopes"), boxes),
        h("label", {}, "Expires", select({ name: "lifetime" }, lifetimes)),
    ];
    /** @param {Record<string, string>} values */
    async function submit({ name, lifetime, ...ticked }) {
        const expiry = lifetime ? { expires_in: lifetime } : { expires_at: limit };
        reveal(await call("POST", KEYS, { body: { name, scopes: Object.keys(ticked), ...expiry } }));
    }
    dialog("New key", fields, { verb: "Create", submit });
}

/** @param {Key} key */
function askToRotate({ id, name, expires_at }) {
    /** @param {Record<string, string>} values */
    async function submit({ grace, lifetime }) {
        const body = { grace: grace || null, expires_in: lifetime || null };
        const rotated = await call("POST", `${KEYS}/${id}:rotate`, { body });
        // The login would end with the old secret, and take the new one off the screen.
        if (id === session.key?.id) await logIn(rotated.key).finally(() => reveal(rotated));
        else reveal(rotated);
    }
    const expired = expires_at && Date.parse(expires_at) < Date.now();
    const lifetimes = [...(expired ? [] : [["", "As before"]]), ...LIFETIMES.slice(1)];
    const fields = [
        h("label", {}, "The old secret stops working", select({ name: "grace" }, GRACES)),
        h("label", {}, "The key expires", select({ name: "lifetime" }, lifetimes)),
    ];
    dialog(`Rotate ${name}`, fields, { verb: "Rotate", submit });
}

/** @param {Key} key */
function askToRevoke({ id, name }) {
    const own = id === session.key?.id && " You are logged in with it.";
    dialog(`Revoke ${name}?`, h("p", {}, "It stops working at once, and its logins end.", own), {
        verb: "Revoke",
        danger: true,
        submit: () => call("DELETE", `${KEYS}/${id}`),
    });
}

/** @param {Key} key */
function expiryOf({ expires_at }) {
    if (!expires_at) return h("span", { class: "faint" }, "never");
    return Date.parse(expires_at) < Date.now() ? badge("expired") : relative(expires_at);
}

/** @param {Key} key */
function actions(key) {
    return (
        key.scopes.every(holds) && [
            button("Rotate", () => askToRotate(key)),
            button("Revoke", () => askToRevoke(key), "danger"),
        ]
    );
}

/** @param {Place} place */
export function keysView({ root, signal }) {
    async function render() {
        /** @type {{keys: Key[]}} */
        const { keys } = await call("GET", KEYS, { signal });
        if (!keys.length) return empty("This tenant has no keys");
        return table(keys, ({ id }) => id, [
            [
                "Key",
                ({ name, hint }) =>
                    h(
                        "div",
                        { class: "line" },
                        h("span", { class: "name" }, name),
                        h("code", { class: "faint" }, `…${hint}`),
                    ),
            ],
            [
                "Scopes",
                ({ scopes }) =>
                    h(
                        "div",
                        { class: "chips" },
                        scopes.map((scope) => h("span", { class: "chip" }, scope)),
                    ),
                "minor",
            ],
            ["Created", ({ created_at }) => relative(created_at), "minor"],
            ["Expires", expiryOf, "minor"],
            ["Actions", actions, "actions"],
        ]);
    }
    root.append(heading("Keys", button("New key", askToCreate, "primary")), live(signal, 0, render));
}
