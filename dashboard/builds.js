// The builds of templates, and their logs.
import { ADMIN, call, withQuery } from "./api.js";
import { h } from "./dom.js";
import { duration, relative, shortId } from "./format.js";
import { address, alertOf, badge, empty, heading, live, PAGE_SIZE, pager, table } from "./ui.js";

const PERIOD_MS = 2000;

/** @param {Build} build */
function stateOf({ state }) {
    return badge(state === "running" ? "building" : state);
}

/** @param {Build} build */
function timeTaken({ created_at, completed_at }) {
    return duration((completed_at ? Date.parse(completed_at) : Date.now()) - Date.parse(created_at));
}

/** The rest of an error repeats the end of the log. @param {Build} build */
function headline({ error }) {
    return error?.split("\n")[0];
}

/** @param {Build} build */
function link({ template_name, job_id }) {
    const name = h("a", { class: "name", href: address(["builds", template_name, job_id]) }, template_name);
    return h("div", { class: "line" }, name, h("code", { class: "faint" }, shortId(job_id)));
}

/** @param {Place} place */
function buildView({ root, path, signal }) {
    const [template, id] = path.map(encodeURIComponent);
    /** @type {Build | undefined} */
    let known;
    async function render() {
        /** @type {Build} */
        const build = known?.completed_at
            ? known
            : await call("GET", `${ADMIN}/templates/${template}/builds/${id}`, { signal });
        known = build;
        const summary = h(
            "span",
            { class: "faint" },
            "Started ",
            relative(build.created_at),
            build.completed_at && `, and took ${timeTaken(build)}`,
        );
        return [
            heading([h("span", { class: "name" }, build.template_name), stateOf(build)], summary),
            build.error && alertOf(build.log?.length ? headline(build) : build.error),
            build.log?.length
                ? h("div", { class: "card tail", tabindex: 0 }, h("pre", {}, build.log.join("\n")))
                : empty("The log is empty"),
        ];
    }
    root.append(live(signal, PERIOD_MS, render));
}

/** @param {Place} place */
export function buildsView(place) {
    const { root, path, query, signal } = place;
    if (path.length > 1) return buildView(place);
    async function render() {
        /** @type {Page<Build>} */
        const page = await call(
            "GET",
            withQuery(`${ADMIN}/builds`, { limit: PAGE_SIZE, cursor: query.get("cursor") }),
            { signal },
        );
        if (!page.data.length) return empty("No builds yet", "Build a template with an SDK, and follow its log here.");
        const rows = table(page.data, ({ job_id }) => job_id, [
            ["Template", link],
            ["State", stateOf],
            ["Started", ({ created_at }) => relative(created_at)],
            ["Time taken", timeTaken, "number minor"],
            ["Error", headline, "wraps minor"],
        ]);
        return [rows, pager("builds", query, page.next_cursor)];
    }
    root.append(heading("Builds"), live(signal, PERIOD_MS, render));
}
