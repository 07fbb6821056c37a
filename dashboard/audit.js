// The tenant's audit log.
import { ADMIN, call, request, session, withQuery } from "./api.js";
import { h } from "./dom.js";
import { absolute } from "./format.js";
import { address, badge, button, empty, filters, heading, live, PAGE_SIZE, pager, save, select, table } from "./ui.js";

const EVENTS = `${ADMIN}/audit-events`;
const PERIOD_MS = 5000;
const KINDS = [["", "Any kind"], ["change"], ["use"], ["secret"], ["system"], ["denied"]];

/** @param {AuditEvent} event */
function targetOf({ target_id: target }) {
    return target && h("a", { href: address(["audit"], { target }) }, h("code", {}, target));
}

/** @param {AuditEvent} event */
function outcomeOf({ success, status_code }) {
    return badge(String(status_code || "done"), success ? "good" : "bad");
}

/** @param {Place} place */
export function auditView({ root, query, signal }) {
    const filter = { kind: query.get("kind"), target: query.get("target") };
    async function render() {
        /** @type {{events: AuditEvent[], next_cursor: string | null}} */
        const page = await call(
            "GET",
            withQuery(EVENTS, { ...filter, limit: PAGE_SIZE, cursor: query.get("cursor") }),
            { signal },
        );
        if (!page.events.length) return empty(String(query) ? "No record matches" : "Nothing has been recorded yet");
        const rows = table(page.events, ({ id }) => id, [
            ["Time", ({ created_at }) => absolute(created_at)],
            ["Actor", ({ actor_email, address }) => [actor_email, h("div", { class: "faint" }, address)], "wraps"],
            ["Action", ({ action, detail }) => [h("code", {}, action), h("div", { class: "faint" }, detail)], "wraps"],
            ["Target", targetOf, "minor"],
            ["Status", outcomeOf],
        ]);
        return [rows, pager("audit", query, page.next_cursor)];
    }
    async function download() {
        const reply = await request("GET", withQuery(`${EVENTS}/export`, filter), { signal });
        save(await reply.blob(), `audit-${session.tenant}.jsonl`);
    }
    const tools = filters(
        "audit",
        h("input", {
            id: "target",
            name: "target",
            "aria-label": "Target",
            placeholder: "A target's id",
            value: filter.target,
        }),
        select({ id: "kind", name: "kind", "aria-label": "Kind" }, KINDS, filter.kind ?? ""),
    );
    root.append(heading("Audit log", tools, button("Export", download)), live(signal, PERIOD_MS, render));
}
