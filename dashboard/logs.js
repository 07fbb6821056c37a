// A sandbox's log, and the part of it that tells what the gateway refused.
import { call, e2bId } from "./api.js";
import { h } from "./dom.js";
import { absolute } from "./format.js";
import { badge, empty, live, table } from "./ui.js";

const PERIOD_MS = 3000;

/** @type {Record<string, string | undefined>} */
const OUTCOMES = { egress_denied: "blocked", egress_failed: "failed" };

/**
 * Newest first.
 * @param {Sandbox} sandbox @param {string} level @param {AbortSignal} signal @returns {Promise<LogEntry[]>}
 */
async function read(sandbox, level, signal) {
    return (await call("GET", `/v2/sandboxes/${e2bId(sandbox.id)}/logs?direction=backward&level=${level}`, { signal }))
        .logs;
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function networkTab({ signal }, sandbox) {
    return live(signal, PERIOD_MS, async () => {
        /** @type {Map<string, LogEntry & {key: string, count: number}>} */
        const kinds = new Map();
        for (const entry of await read(sandbox(), "warn", signal)) {
            const { event = "", protocol, destination, reason, count } = entry.fields;
            if (!Object.hasOwn(OUTCOMES, event)) continue;
            const key = JSON.stringify([event, protocol, destination, reason]);
            const kind = kinds.get(key) ?? { ...entry, key, count: 0 };
            kind.count += Number(count) || 1;
            kinds.set(key, kind);
        }
        if (!kinds.size) return empty("Nothing has been blocked", "Traffic that its policy denies is listed here.");
        return table([...kinds.values()], ({ key }) => key, [
            ["Outcome", ({ fields }) => badge(OUTCOMES[fields.event ?? ""] ?? "")],
            ["Destination", ({ fields }) => h("code", {}, fields.destination), "wraps"],
            ["Protocol", ({ fields }) => fields.protocol?.toUpperCase(), "minor"],
            ["Reason", ({ fields }) => fields.reason, "wraps"],
            ["Times", ({ count }) => String(count), "number"],
            ["Latest", ({ timestamp }) => absolute(timestamp), "minor"],
        ]);
    });
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function logsTab({ signal }, sandbox) {
    return live(signal, PERIOD_MS, async () => {
        const entries = await read(sandbox(), "info", signal);
        if (!entries.length) return empty("The log is empty");
        return table(entries, ({ timestamp }) => timestamp, [
            ["Time", ({ timestamp }) => absolute(timestamp)],
            ["Level", ({ level }) => badge(level), "minor"],
            ["Message", ({ message }) => message, "wraps"],
            [
                "Details",
                ({ fields }) =>
                    h(
                        "code",
                        { class: "faint" },
                        Object.entries(fields).map((pair) => `${pair.join("=")} `),
                    ),
                "wraps minor",
            ],
        ]);
    });
}
