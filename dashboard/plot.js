// A plot of one measure over time. Its labels are HTML, so that only the curve stretches with the window.
import { h, svg } from "./dom.js";
import { duration } from "./format.js";

const [WIDTH, HEIGHT] = [600, 100];
const GAP_SECONDS = 20; // Samples come every five, but not while a sandbox rests.

/**
 * @param {Sample[]} samples At least one.
 * @param {object} measure
 * @param {string} measure.title @param {string} measure.whole Its limit, in words.
 * @param {number[]} measure.scales The tops that the plot may have, rising. The last is the limit.
 * @param {(sample: Sample) => number} measure.read @param {(value: number) => string} measure.format
 */
export function plot(samples, { title, whole, scales, read, format }) {
    const last = samples[samples.length - 1];
    const span = Math.max(60, Math.ceil((last.timestampUnix - samples[0].timestampUnix) / 60) * 60);
    const peak = Math.max(...samples.map(read));
    const top = scales.find((scale) => peak < 0.9 * scale) ?? Math.max(...scales);

    /** @type {string[][]} */
    const runs = [];
    samples.forEach((sample, at) => {
        if (at === 0 || sample.timestampUnix - samples[at - 1].timestampUnix > GAP_SECONDS) runs.push([]);
        const x = WIDTH * (1 - (last.timestampUnix - sample.timestampUnix) / span);
        runs[runs.length - 1].push(`${x.toFixed(1)},${(HEIGHT * (1 - Math.min(read(sample) / top, 1))).toFixed(1)}`);
    });
    const line = runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
    const area = runs.map((run) => `M${run.join(" ")}V${HEIGHT}H${Number.parseFloat(run[0])}Z`).join("");

    const label = `${title}: ${format(read(last))} last, and ${format(peak)} at most`;
    const curve = svg(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
        svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("") }),
        svg("path", { class: "area", d: area }),
        svg("path", { class: "curve", d: line }),
    );
    /** @param {string} axis @param {string[]} ticks */
    const scale = (axis, ...ticks) =>
        h(
            "div",
            { class: `${axis} faint` },
            ticks.map((tick) => h("span", {}, tick)),
        );
    const end = new Date(last.timestampUnix * 1000).toLocaleTimeString();
    return h(
        "figure",
        { class: "card plot" },
        h(
            "figcaption",
            {},
            h("h2", {}, title),
            h("strong", {}, format(read(last))),
            h("span", { class: "faint" }, `of ${whole}`),
        ),
        scale("y", format(top), format(top / 2), "0"),
        curve,
        scale("x", `${duration(span * 1000)} earlier`, end),
    );
}
