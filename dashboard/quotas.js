// Tenants, with their usage against their quotas. The server shows an admin all of them, and anyone else their own.
import { ADMIN, call, may } from "./api.js";
import { h } from "./dom.js";
import { bytes, MIB } from "./format.js";
import { address, button, dialog, field, gauge, heading, live, PAGE_SIZE } from "./ui.js";

const TENANTS = `${ADMIN}/tenants`;
const PERIOD_MS = 5000;
const QUOTAS = [
    ["sandboxes", "Sandboxes"],
    ["cpus", "CPUs"],
    ["memory_mib", "Memory"],
    ["disk_mib", "Disk"],
    ["snapshots", "Snapshots"],
    ["requests_per_second", "Requests a second"],
];

/** @param {Tenant["quotas"]} quotas */
function quotaFields(quotas) {
    const fields = QUOTAS.map(([name, title]) =>
        field(name.endsWith("_mib") ? `${title} (MiB)` : title, {
            name,
            type: "number",
            min: 0,
            placeholder: "No limit",
            value: quotas[name],
        }),
    );
    return h("div", { class: "pair" }, fields);
}

/** @param {Record<string, string>} values */
function readQuotas(values) {
    return Object.fromEntries(QUOTAS.map(([name]) => [name, values[name] ? Number(values[name]) : null]));
}

/** @param {string} method @param {string} path @param {object} [body] */
async function change(method, path, body) {
    await call(method, TENANTS + path, { body, everyTenant: true });
    dispatchEvent(new Event("tenants"));
}

function askToCreate() {
    dialog("New tenant", [field("Name", { name: "name", required: true }), quotaFields({})], {
        verb: "Create",
        submit: (values) => change("POST", "", { name: values.name, quotas: readQuotas(values) }),
    });
}

/** @param {Tenant} tenant */
function askToEdit({ name, quotas }) {
    dialog(`Quotas of ${name}`, quotaFields(quotas), {
        verb: "Save",
        submit: (values) => change("PUT", `/${name}/quotas`, readQuotas(values)),
    });
}

/** @param {Tenant} tenant */
function askToDelete({ name }) {
    dialog(`Delete ${name}?`, h("p", {}, "Its keys go with it. It must own nothing else."), {
        verb: "Delete",
        danger: true,
        submit: () => change("DELETE", `/${name}`),
    });
}

/** @param {Tenant} tenant @param {string} name */
function standing({ quotas, usage }, name) {
    /** @param {number} value */
    const format = (value) => (name.endsWith("_mib") ? bytes(value * MIB) : String(value));
    const [used, limit] = [usage[name], quotas[name]];
    if (limit === null) return [used !== undefined && `${format(used)}, `, h("span", { class: "faint" }, "no limit")];
    return used === undefined ? `up to ${limit}` : gauge(used, limit, `${format(used)} of ${format(limit)}`);
}

/** @param {Tenant} tenant */
function card(tenant) {
    const tools = may("admin") && [
        button("Edit quotas", () => askToEdit(tenant)),
        tenant.name !== "default" && button("Delete", () => askToDelete(tenant), "danger"),
    ];
    return h(
        "section",
        { class: "card tenant", "data-key": tenant.name, "aria-label": tenant.name },
        h("div", { class: "heading" }, h("h2", { class: "name" }, tenant.name), h("div", { class: "tools" }, tools)),
        h(
            "dl",
            {},
            QUOTAS.map(([name, title]) => h("div", {}, h("dt", {}, title), h("dd", {}, standing(tenant, name)))),
        ),
    );
}

/** @param {Place} place */
export function quotasView({ root, query, signal }) {
    async function render() {
        /** @type {{tenants: Tenant[]}} */
        const { tenants } = await call("GET", TENANTS, { signal, everyTenant: true });
        const from = query.get("from") ?? "";
        const rest = tenants.filter(({ name }) => name >= from).sort((a, b) => (a.name < b.name ? -1 : 1));
        const more =
            rest[PAGE_SIZE] &&
            h("a", { class: "button", href: address(["quotas"], { from: rest[PAGE_SIZE].name }) }, "More");
        return [rest.slice(0, PAGE_SIZE).map(card), more && h("nav", { class: "tools" }, more)];
    }
    root.append(
        may("admin") ? heading("Tenants and quotas", button("New tenant", askToCreate, "primary")) : heading("Quotas"),
        live(signal, PERIOD_MS, render),
    );
}
