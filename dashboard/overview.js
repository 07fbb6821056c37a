// A sandbox's plots and facts.
import { call, e2bId, withQuery } from "./api.js";
import { h } from "./dom.js";
import { absolute, bytes, MIB, percent, relative } from "./format.js";
import { plot } from "./plot.js";
import { metadataChips } from "./sandboxes.js";
import { address, empty, live } from "./ui.js";

const PERIOD_MS = 2500;
const HOUR_SECONDS = 3600;

/** @param {Sandbox} sandbox @param {Sample[]} samples */
function plots({ effective_resources: { vcpu, memory_mib } }, samples) {
    if (!samples.length) return empty("No samples yet", "They come every five seconds while the sandbox runs.");
    const [cpus, memory] = [vcpu === 1 ? "1 CPU" : `${vcpu} CPUs`, memory_mib * MIB];
    return h(
        "div",
        { class: "pair" },
        plot(samples, {
            title: "CPU",
            scales: [10, 20, 50, 100],
            whole: cpus,
            read: (at) => at.cpuUsedPct,
            format: percent,
        }),
        plot(samples, {
            title: "Memory",
            scales: [32, 16, 8, 4, 2, 1].map((part) => memory / part),
            whole: bytes(memory),
            read: (at) => at.memUsed,
            format: bytes,
        }),
    );
}

/** @param {Sandbox} sandbox @param {Sample | undefined} sample */
function facts(sandbox, sample) {
    const { id, parent_id, expires_at } = sandbox;
    const disk = bytes(sandbox.effective_resources.disk_mib * MIB);
    /** @type {[string, Child][]} */
    const rows = [
        ["Id", h("code", {}, id)],
        ["Id in E2B's API", h("code", {}, e2bId(id))],
        ["Template", sandbox.template],
        ["Runtime", sandbox.runtime],
        ["Disk", sample ? `${bytes(sample.diskUsed)} of ${disk}` : disk],
        ["Created", absolute(sandbox.created_at)],
        ["Next timeout", expires_at && relative(expires_at)],
        ["Copy of", parent_id && h("a", { href: address(["sandboxes", parent_id]) }, h("code", {}, parent_id))],
        ["Metadata", Object.keys(sandbox.metadata).length > 0 && metadataChips(sandbox)],
    ];
    const known = rows.filter(([, value]) => value);
    return h(
        "dl",
        { class: "card" },
        known.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
    );
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function overviewTab({ signal }, sandbox) {
    /** @type {Sample[]} */
    let samples = [];
    return live(signal, PERIOD_MS, async () => {
        const start = samples.at(-1)?.timestampUnix ?? 0;
        /** @type {Sample[]} */
        const fresh = await call("GET", withQuery(`/sandboxes/${e2bId(sandbox().id)}/metrics`, { start }), { signal });
        const all = [...samples.filter(({ timestampUnix }) => timestampUnix < start), ...fresh];
        samples = all.filter(({ timestampUnix }) => timestampUnix >= all[all.length - 1].timestampUnix - HOUR_SECONDS);
        return [plots(sandbox(), samples), facts(sandbox(), samples.at(-1))];
    });
}
