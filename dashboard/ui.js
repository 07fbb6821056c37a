// The pieces that views are made of.
import { ApiError, withQuery } from "./api.js";
import { h, show } from "./dom.js";
import { messageOf } from "./format.js";

const TOAST_MS = 8000;
export const PAGE_SIZE = 50;

/** @param {string[]} path @param {Parameters<typeof withQuery>[1]} query */
export function address(path, query = {}) {
    return withQuery(`#/${path.map(encodeURIComponent).join("/")}`, query);
}

/** @param {string} text @param {"good" | "bad"} tone */
export function toast(text, tone = "good") {
    const element = h("p", { class: `toast ${tone}` }, text);
    document.getElementById("toasts")?.append(element);
    setTimeout(() => element.remove(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS / 2);
}

/** Has all that is on show ask the server again. */
export function refresh() {
    dispatchEvent(new Event("refresh"));
}

/** @param {unknown} error */
export function alertOf(error) {
    return h("p", { class: "alert", role: "alert" }, messageOf(error));
}

/**
 * An element that shows what `render` gives: now, at each refresh(), and every `period` ms while the tab is in sight.
 * While the server is in trouble, it keeps what it had below the error.
 * @param {AbortSignal} signal @param {number} period 0 for never. @param {() => Promise<Child>} render
 */
export function live(signal, period, render) {
    const problem = h("div");
    const content = h("div", { class: "stack" }, h("p", { class: "empty" }, "Loading…"));
    let [timer, latest, loaded] = [0, 0, false];
    async function load() {
        clearTimeout(timer);
        if (signal.aborted || (loaded && document.hidden)) return;
        const turn = ++latest;
        const [outcome] = await Promise.allSettled([render()]);
        if (turn !== latest || signal.aborted) return;
        if (outcome.status === "fulfilled") {
            show(problem);
            show(content, outcome.value);
            loaded = true;
        } else {
            show(problem, alertOf(outcome.reason));
            if (!loaded || (outcome.reason instanceof ApiError && outcome.reason.status === 404)) show(content);
        }
        if (period) timer = setTimeout(load, period);
    }
    addEventListener("refresh", load, { signal });
    if (period) document.addEventListener("visibilitychange", load, { signal });
    load();
    return h("div", { class: "stack" }, problem, content);
}

/** The buttons whose work is under way. */
const busy = new WeakSet();

/** @param {string} label @param {() => unknown} work @param {string} style */
export function button(label, work, style = "") {
    /** @param {Event} event */
    async function onclick({ currentTarget: self }) {
        if (!(self instanceof HTMLElement) || busy.has(self)) return;
        busy.add(self);
        self.ariaBusy = "true";
        try {
            await work();
        } catch (error) {
            if (!(error instanceof DOMException && error.name === "AbortError")) toast(messageOf(error), "bad");
        }
        busy.delete(self);
        self.ariaBusy = null;
    }
    return h("button", { type: "button", class: style, onclick }, label);
}

/** @param {string} label @param {import("./dom.js").Attributes} attributes */
export function field(label, attributes) {
    const input = h("input", { autocomplete: "off", ...attributes });
    return attributes.type === "checkbox" ? h("label", { class: "check" }, input, label) : h("label", {}, label, input);
}

/**
 * @param {import("./dom.js").Attributes} attributes
 * @param {string[][]} choices Values and labels. @param {string} chosen
 */
export function select(attributes, choices, chosen = "") {
    const options = choices.map(([value, label]) =>
        Object.assign(h("option", { selected: value === chosen }, label ?? value), { value }),
    );
    return h("select", attributes, options);
}

/**
 * A form that stays as it is, with the error, if `submit` fails.
 * @param {(values: Record<string, string>) => unknown} submit @param {Child} fields @param {Child} footer
 */
export function form(submit, fields, footer) {
    const problem = h("div");
    const element = h("form", { class: "stack" }, fields, problem, h("footer", {}, footer));
    element.onsubmit = async (event) => {
        event.preventDefault();
        if (element.ariaBusy) return;
        element.ariaBusy = "true";
        try {
            await submit(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)])));
        } catch (error) {
            show(problem, alertOf(error));
            if (!element.isConnected) toast(messageOf(error), "bad");
        }
        element.ariaBusy = null;
    };
    return element;
}

/**
 * Opens a dialog. Without `submit`, it only tells.
 * @param {string} title @param {Child} fields
 * @param {{verb: string, danger?: boolean, submit?: (values: Record<string, string>) => unknown}} action
 */
export function dialog(title, fields, { verb, danger, submit }) {
    const element = h("dialog", { "aria-label": title });
    element.onclose = () => element.remove();
    const footer = [
        submit && button("Cancel", () => element.close()),
        h("button", { class: danger ? "primary danger" : "primary" }, verb),
    ];
    /** @param {Record<string, string>} values */
    async function finish(values) {
        await submit?.(values);
        element.close();
        refresh();
    }
    element.append(form(finish, [h("h2", {}, title), fields], footer));
    document.body.append(element);
    element.showModal();
}

/** @param {Child} title @param {Child[]} tools */
export function heading(title, ...tools) {
    return h("header", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools));
}

/** @param {string} title @param {Child[]} more */
export function empty(title, ...more) {
    return h("div", { class: "card empty" }, h("strong", {}, title), more);
}

/**
 * A column has a title, a cell for each item, and perhaps classes: a "minor" one is left out of a narrow window.
 * @template Item
 * @param {Item[]} items @param {(item: Item) => string} keyOf
 * @param {[string, (item: Item) => Child, string?][]} columns
 */
export function table(items, keyOf, columns) {
    const titles = columns.map(([title, , style]) => h("th", { class: style, scope: "col" }, h("span", {}, title)));
    const rows = items.map((item) =>
        h(
            "tr",
            { "data-key": keyOf(item) },
            columns.map(([, cell, style]) => h("td", { class: style }, cell(item))),
        ),
    );
    return h(
        "div",
        { class: "card scrolls" },
        h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
    );
}

/**
 * The APIs' cursors lead only onwards, and the browser's history leads back.
 * @param {string} view @param {URLSearchParams} query @param {string | null} next
 */
export function pager(view, query, next) {
    /** @param {string | null} cursor @param {string} label */
    const link = (cursor, label) =>
        h("a", { class: "button", href: address([view], { ...Object.fromEntries(query), cursor }) }, label);
    const links = [query.has("cursor") && link(null, "Newest"), next && link(next, "Older")];
    return links.some(Boolean) && h("nav", { class: "tools", "aria-label": "Pages" }, links);
}

/** A search form, whose fields go into the address. @param {string} view @param {Child[]} fields */
export function filters(view, ...fields) {
    const element = h("form", { class: "tools", role: "search" }, fields);
    element.onchange = ({ target }) => target instanceof HTMLSelectElement && element.requestSubmit();
    element.onsubmit = (event) => {
        event.preventDefault();
        const values = [...new FormData(element)].map(([name, value]) => [name, String(value).trim()]);
        location.hash = address([view], Object.fromEntries(values));
    };
    return element;
}

/** @type {Record<string, string | undefined>} */
const TONES = {
    running: "good",
    succeeded: "good",
    paused: "warn",
    warn: "warn",
    failed: "bad",
    error: "bad",
    blocked: "bad",
    expired: "bad",
};

/** @param {string} word */
export function badge(word, tone = TONES[word] ?? (word.endsWith("ing") ? "busy" : "")) {
    return h("span", { class: `badge ${tone}` }, word);
}

/** @param {number} value @param {number} max @param {string} text */
export function gauge(value, max, text) {
    const share = max > 0 ? Math.min(value / max, 1) : 1;
    const bar = h("progress", { value: share, class: share >= 0.9 && "full", "aria-hidden": "true" });
    return h("span", { class: "gauge" }, h("span", {}, text), bar);
}

/** @param {Blob} content @param {string} name */
export function save(content, name) {
    // A blob's URL has this page's origin, so it must never have a type that a browser would show as a page.
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), TOAST_MS);
}
