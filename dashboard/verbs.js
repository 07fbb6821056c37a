// What can be done to a sandbox.
import { call, may, operate } from "./api.js";
import { h } from "./dom.js";
import { nameOf } from "./format.js";
import { address, button, dialog, field, refresh, select, toast } from "./ui.js";

/** The verb that makes a sandbox run, by its state. @type {Record<string, string | undefined>} */
const RESUMES = { paused: "wake", suspended: "wake", stopped: "start", failed: "start" };

/** @param {Sandbox} sandbox @param {string} verb @param {object} [body] */
export function order(sandbox, verb, body) {
    return operate("POST", `/v1/sandboxes/${sandbox.id}:${verb}`, body).finally(refresh);
}

/** Whether it can be forked, or given a checkpoint. @param {Sandbox} sandbox */
export function isInMemory(sandbox) {
    return sandbox.state === "running" || sandbox.state === "paused";
}

/** @param {object} body */
export async function create(body) {
    const { sandbox_id } = await operate("POST", "/v1/sandboxes", body);
    location.hash = address(["sandboxes", sandbox_id]);
}

export async function askToCreate() {
    /** @type {Page<{name: string, variants: {reference: string}[]}>} */
    const { data } = await call("GET", "/v1/templates?limit=1000");
    const releases = data.filter(({ name }) => name !== "seed").flatMap(({ variants }) => variants);
    const choices = releases.map(({ reference }) => [reference.replace(/:latest$/, "")]);
    const size = { type: "number", placeholder: "The template's" };
    const fields = [
        field("Name", { name: "name", placeholder: "Optional" }),
        h("label", {}, "Template", select({ name: "template" }, choices, "base")),
        h(
            "div",
            { class: "pair" },
            field("CPUs", { name: "cpus", min: 1, ...size }),
            field("Memory (MiB)", { name: "memory", min: 512, ...size }),
        ),
    ];
    dialog("New sandbox", fields, {
        verb: "Create",
        submit: ({ name, template, cpus, memory }) =>
            create({
                name: name || null,
                template,
                resources: { vcpu: Number(cpus) || null, memory_mib: Number(memory) || null },
            }),
    });
}

/** @param {Sandbox} sandbox */
function askToFork(sandbox) {
    const fields = [
        h("p", {}, "Each copy starts with its files and its running processes."),
        field("Copies", { name: "count", type: "number", min: 1, max: 100, value: 1, required: true }),
    ];
    /** @param {Record<string, string>} values */
    async function submit({ count }) {
        const { results = [] } = await order(sandbox, "fork", { count: Number(count) });
        const failed = results.filter(({ ok }) => !ok);
        if (failed.length) toast(`${failed.length} of ${count} copies failed: ${failed[0].error}`, "bad");
        else toast(`Forked ${nameOf(sandbox)}`);
    }
    dialog(`Fork ${nameOf(sandbox)}`, fields, { verb: "Fork", submit });
}

/** @param {Sandbox} sandbox */
function askToKill(sandbox) {
    async function submit() {
        await operate("DELETE", `/v1/sandboxes/${sandbox.id}`);
        toast(`Killed ${nameOf(sandbox)}`);
        if (location.hash.startsWith(address(["sandboxes", sandbox.id]))) location.hash = address(["sandboxes"]);
    }
    const warning = h(
        "p",
        {},
        "This deletes ",
        h("code", {}, sandbox.id),
        " for good, with its files and checkpoints.",
    );
    dialog(`Kill ${nameOf(sandbox)}?`, warning, { verb: "Kill", danger: true, submit });
}

/** @param {Sandbox} sandbox */
export function resumeButton(sandbox) {
    const verb = RESUMES[sandbox.state];
    return verb && button("Resume", () => order(sandbox, verb));
}

/** @param {Sandbox} sandbox */
export function verbButtons(sandbox) {
    if (!may("sandboxes")) return null;
    return [
        sandbox.state === "running" ? button("Pause", () => order(sandbox, "pause")) : resumeButton(sandbox),
        isInMemory(sandbox) && button("Fork", () => askToFork(sandbox), "minor"),
        button("Kill", () => askToKill(sandbox), "danger"),
    ].map((element, place) => {
        // Else the focus could slide from a button that has gone to "Kill".
        if (element) element.dataset.key = String(place);
        return element;
    });
}
