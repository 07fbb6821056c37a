// One sandbox, and its tabs. Only the terminal and the files reach the guest, and only while it runs: the rest is read
// on the host, so it neither wakes a sandbox nor counts as its use.
import { call, may } from "./api.js";
import { h } from "./dom.js";
import { filesTab } from "./files.js";
import { nameOf } from "./format.js";
import { logsTab, networkTab } from "./logs.js";
import { overviewTab } from "./overview.js";
import { nativeId } from "./sandboxes.js";
import { terminalTab } from "./terminal.js";
import { treeTab } from "./tree.js";
import { address, badge, empty, heading, live } from "./ui.js";
import { verbButtons } from "./verbs.js";

const PERIOD_MS = 2000;

/**
 * A tab gets a function for the sandbox as it last was.
 * @type {{name: string, title: string, enters?: boolean, open: (place: Place, sandbox: () => Sandbox) => Node}[]}
 */
const TABS = [
    { name: "overview", title: "Overview", open: overviewTab },
    { name: "terminal", title: "Terminal", open: terminalTab, enters: true },
    { name: "files", title: "Files", open: filesTab, enters: true },
    { name: "snapshots", title: "Snapshots and forks", open: treeTab },
    { name: "network", title: "Network", open: networkTab },
    { name: "logs", title: "Logs", open: logsTab },
];

/** @param {Place} place */
export function sandboxView(place) {
    const { root, path, signal } = place;
    const id = nativeId(path[0]);
    if (!id) return root.append(empty("That is not a sandbox's id"));
    const allowed = TABS.filter(({ enters }) => !enters || may("sandboxes"));
    const tab = allowed.find(({ name }) => name === path[1]) ?? TABS[0];
    const body = h("div");
    /** @type {Sandbox} */
    let sandbox;
    let opened = false;

    async function render() {
        sandbox = await call("GET", `/v1/sandboxes/${id}`, { signal });
        document.title = `${nameOf(sandbox)} · alcove`;
        if (!opened && (!tab.enters || sandbox.state === "running")) {
            opened = true;
            body.replaceChildren(tab.open(place, () => sandbox));
        } else if (!opened) {
            body.replaceChildren(empty(`The sandbox is ${sandbox.state}`, `Resume it to use its ${tab.name}.`));
        }
        return heading([h("span", { class: "name" }, nameOf(sandbox)), badge(sandbox.state)], verbButtons(sandbox));
    }
    const links = allowed.map(({ name, title }) =>
        h(
            "a",
            { id: name, href: address(["sandboxes", id, name]), "aria-current": name === tab.name && "page" },
            title,
        ),
    );
    root.append(live(signal, PERIOD_MS, render), h("nav", { class: "tabs", "aria-label": "Sandbox" }, links), body);
}
