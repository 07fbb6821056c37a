// The list of sandboxes. A page takes two requests, however many sandboxes there are.
import { ApiError, call, e2bId, may, withQuery } from "./api.js";
import { h } from "./dom.js";
import { bytes, nameOf, percent, relative, shortId } from "./format.js";
import { address, badge, button, empty, filters, gauge, heading, live, PAGE_SIZE, pager, select, table } from "./ui.js";
import { askToCreate, verbButtons } from "./verbs.js";

const PERIOD_MS = 3000;
const STATES = [["", "Any state"], ["running"], ["paused"], ["suspended"], ["stopped"], ["failed"]];

/** The native form of either API's id, or null. @param {string} text */
export function nativeId(text) {
    const parts = e2bId(text).match(/^([0-9a-f]{8})([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{12})$/);
    return parts && `sbx_${parts.slice(1).join("-")}`;
}

/** @param {URLSearchParams} query @param {AbortSignal} signal @returns {Promise<Page<Sandbox>>} */
async function search(query, signal) {
    const [text, state] = [query.get("search") ?? "", query.get("state")];
    if (nativeId(text)) {
        const found = await call("GET", `/v1/sandboxes/${nativeId(text)}`, { signal }).catch((error) => {
            if (!(error instanceof ApiError && error.status === 404)) throw error;
        });
        return { data: found && (!state || found.state === state) ? [found] : [], next_cursor: null };
    }
    const [, key, value] = text.match(/^([^=]+)=(.+)/) ?? [];
    const named = /^[0-9a-f]{8}$/.test(text) ? { id_suffix: text } : { name: text };
    const filter = key ? { [`metadata.${key}`]: value } : named;
    const path = withQuery("/v1/sandboxes", { limit: PAGE_SIZE, cursor: query.get("cursor"), state, ...filter });
    return call("GET", path, { signal });
}

/**
 * @param {Sandbox[]} sandboxes
 * @param {AbortSignal} signal @returns {Promise<Record<string, Sample | undefined>>}
 */
async function latestSamples(sandboxes, signal) {
    const ids = sandboxes.filter(({ state }) => state === "running").map(({ id }) => e2bId(id));
    return ids.length ? (await call("GET", `/sandboxes/metrics?sandbox_ids=${ids}`, { signal })).sandboxes : {};
}

/** @param {Sandbox} sandbox */
export function sandboxLink(sandbox, tab = "") {
    const link = h(
        "a",
        { class: "name", href: address(["sandboxes", sandbox.id, tab].filter(Boolean)) },
        nameOf(sandbox),
    );
    return [link, sandbox.name && h("code", { class: "faint" }, shortId(sandbox.id))];
}

/** @param {Sandbox} sandbox @param {number} most */
export function metadataChips(sandbox, most = Infinity) {
    const pairs = Object.entries(sandbox.metadata);
    const chips = pairs.slice(0, most).map((pair) => {
        const search = pair.join("=");
        return h("a", { class: "chip", href: address(["sandboxes"], { search }), title: search }, search);
    });
    return h(
        "div",
        { class: "chips" },
        chips,
        pairs.length > most && h("span", { class: "faint" }, `+${pairs.length - most}`),
    );
}

/** @param {Sandbox[]} sandboxes @param {Record<string, Sample | undefined>} samples */
function listing(sandboxes, samples) {
    /** @param {(sample: Sample) => Child} render @returns {(sandbox: Sandbox) => Child} */
    const measured = (render) => (sandbox) => {
        const sample = samples[e2bId(sandbox.id)];
        return sample ? render(sample) : h("span", { class: "faint" }, "–");
    };
    return table(sandboxes, ({ id }) => id, [
        ["Sandbox", (sandbox) => h("div", { class: "line" }, sandboxLink(sandbox))],
        ["State", ({ state }) => badge(state)],
        ["Template", ({ template }) => template, "minor"],
        ["Metadata", (sandbox) => metadataChips(sandbox, 2), "minor"],
        ["CPU", measured(({ cpuUsedPct }) => gauge(cpuUsedPct, 100, percent(cpuUsedPct))), "minor"],
        ["Memory", measured(({ memUsed, memTotal }) => gauge(memUsed, memTotal, bytes(memUsed))), "minor"],
        ["Created", ({ created_at }) => relative(created_at), "minor"],
        ["Actions", verbButtons, "actions"],
    ]);
}

/** @param {Place} place */
export function sandboxesView({ root, query, signal }) {
    async function render() {
        const { data, next_cursor } = await search(query, signal);
        const nothing = String(query)
            ? empty("No sandbox matches", "Search for a whole id, a whole name, or metadata as key=value.")
            : empty("No sandboxes yet", "Those that the SDKs create appear here by themselves.");
        return [
            data.length ? listing(data, await latestSamples(data, signal)) : nothing,
            pager("sandboxes", query, next_cursor),
        ];
    }
    const placeholder = "Id, name or key=value";
    const tools = filters(
        "sandboxes",
        h("input", { id: "search", name: "search", "aria-label": "Search", placeholder, value: query.get("search") }),
        select({ id: "state", name: "state", "aria-label": "State" }, STATES, query.get("state") ?? ""),
    );
    root.append(
        heading("Sandboxes", tools, may("sandboxes") && button("New sandbox", askToCreate, "primary")),
        live(signal, PERIOD_MS, render),
    );
}
