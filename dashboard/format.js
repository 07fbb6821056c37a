// Numbers, times and ids, for people.
import { h } from "./dom.js";

export const MIB = 1 << 20;

/** @param {number} count */
export function bytes(count) {
    const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
    const value = count / 1024 ** power;
    return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} value */
export function percent(value) {
    return `${Math.round(value)}%`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
    const seconds = Math.round(Math.abs(milliseconds) / 1000);
    if (seconds < 60) return `${seconds} s`;
    if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
    return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** As "5 min ago" or "in 3 h". @param {string} time */
export function relative(time) {
    const age = Date.now() - Date.parse(time);
    const text = Math.abs(age) < 5000 ? "just now" : age > 0 ? `${duration(age)} ago` : `in ${duration(age)}`;
    return h("time", { datetime: time, title: time }, text);
}

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

/** @param {string} time */
export function absolute(time) {
    return h("time", { datetime: time, title: time }, clock.format(Date.parse(time) || 0));
}

/** The end, since an id begins with the time. @param {string} id */
export function shortId(id) {
    return id.slice(-8);
}

/** @param {Sandbox} sandbox */
export function nameOf(sandbox) {
    return sandbox.name || shortId(sandbox.id);
}

/** @param {unknown} error */
export function messageOf(error) {
    const text = error instanceof Error ? error.message : String(error);
    return text.charAt(0).toUpperCase() + text.slice(1);
}
