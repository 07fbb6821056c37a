// A sandbox's family, as a tree of copies, with the snapshots of the one that is open.
import { call, may } from "./api.js";
import { h } from "./dom.js";
import { absolute, nameOf, relative, shortId } from "./format.js";
import { sandboxLink } from "./sandboxes.js";
import { badge, button, dialog, field, live } from "./ui.js";
import { create, isInMemory, order } from "./verbs.js";

const PERIOD_MS = 3000;
const FAMILY_MAX = 300;

/** @typedef {{id: string, parents: (string | null)[], time: string, content: Child}} Twig */

/** @param {Sandbox} sandbox */
function askToSave(sandbox) {
    const fields = [
        field("Label", { name: "label", placeholder: "Optional" }),
        field("Also save its memory, and so its processes", { name: "memory", type: "checkbox", checked: true }),
    ];
    dialog("New checkpoint", fields, {
        verb: "Save",
        submit: ({ label, memory }) => order(sandbox, "checkpoint", { label: label || null, memory: Boolean(memory) }),
    });
}

/** @param {Sandbox} sandbox @param {Snapshot} snapshot */
function askToRollBack(sandbox, snapshot) {
    const fate = snapshot.snapshot_type === "full" ? "go back too" : "end";
    const warning = ["Its files go back to ", absolute(snapshot.created_at), `, and its processes ${fate}.`];
    dialog(`Roll ${nameOf(sandbox)} back?`, h("p", {}, warning, " What no snapshot has is lost."), {
        verb: "Roll back",
        danger: true,
        submit: () => order(sandbox, "rollback", { snapshot_name: snapshot.id, auto_restart: true }),
    });
}

/** @param {Sandbox} sandbox @param {Snapshot} snapshot @returns {Twig} */
function snapshotTwig(sandbox, snapshot) {
    const { id, label, retention_tier, snapshot_type, created_at } = snapshot;
    const tools = may("sandboxes") && [
        button("Roll back", () => askToRollBack(sandbox, snapshot)),
        button("New sandbox", () => create({ snapshot_id: id })),
    ];
    const content = h(
        "div",
        { class: "twig snapshot" },
        h("span", { class: "name" }, label ?? shortId(id)),
        h(
            "span",
            { class: "faint" },
            `${retention_tier}, ${snapshot_type === "full" ? "with memory" : "disk only"}, `,
            relative(created_at),
        ),
        h("span", { class: "tools" }, tools),
    );
    return { id, parents: [sandbox.id], time: created_at, content };
}

/** @param {Sandbox} sandbox @param {boolean} isOpen @returns {Twig} */
function sandboxTwig(sandbox, isOpen) {
    const { id, state, parent_id, parent_snapshot_id, created_at } = sandbox;
    const origin = parent_snapshot_id ? "made from a snapshot " : parent_id ? "forked " : "created ";
    const canSave = isOpen && may("sandboxes") && isInMemory(sandbox);
    const content = h(
        "div",
        { class: "twig", "aria-current": isOpen && "true" },
        sandboxLink(sandbox, "snapshots"),
        badge(state),
        h("span", { class: "faint" }, origin, relative(created_at)),
        h("span", { class: "tools" }, canSave && button("New checkpoint", () => askToSave(sandbox), "primary")),
    );
    return { id, parents: [parent_snapshot_id, parent_id], time: created_at, content };
}

/**
 * Stands for a parent that is not in the list.
 * @param {string} id @param {Sandbox} child @param {string} why @returns {Twig}
 */
function missingTwig(id, child, why) {
    const content = h("div", { class: "twig missing faint" }, h("code", {}, shortId(id)), why);
    return { id, parents: [id === child.family_id ? null : child.family_id], time: child.created_at, content };
}

/** Hangs each twig from the first of its parents that is there. @param {Map<string, Twig>} twigs */
function grow(twigs) {
    const lists = new Map([...twigs.keys()].map((id) => [id, h("ul")]));
    const tree = h("ul", { class: "card scrolls tree" });
    for (const { id, parents, content } of [...twigs.values()].sort(
        (a, b) => Date.parse(a.time) - Date.parse(b.time),
    )) {
        const list = parents.map((parent) => lists.get(parent ?? "")).find(Boolean) ?? tree;
        list.append(h("li", { "data-key": id }, content, lists.get(id)));
    }
    return tree;
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function treeTab({ signal }, sandbox) {
    return live(signal, PERIOD_MS, async () => {
        /** @type {[Page<Sandbox>, Page<Snapshot>]} */
        const [family, snapshots] = await Promise.all([
            call("GET", `/v1/sandboxes?family_id=${sandbox().family_id}&limit=${FAMILY_MAX}`, { signal }),
            call("GET", `/v1/sandboxes/${sandbox().id}/snapshots?limit=1000`, { signal }),
        ]);
        const open = family.data.find(({ id }) => id === sandbox().id) ?? sandbox();
        const members = [...family.data, open];
        /** @type {Map<string, Twig>} */
        const twigs = new Map(members.map((member) => [member.id, sandboxTwig(member, member === open)]));
        for (const snapshot of snapshots.data) twigs.set(snapshot.id, snapshotTwig(open, snapshot));
        const why = family.next_cursor ? "killed, or not listed" : "killed";
        for (const member of members)
            for (const id of [member.parent_id, member.family_id])
                if (id && !twigs.has(id)) twigs.set(id, missingTwig(id, member, why));

        const note = family.next_cursor
            ? `This family has more sandboxes than the newest ${FAMILY_MAX}, which are shown.`
            : twigs.size === 1 && "It has no snapshots or forks yet.";
        return [grow(twigs), note && h("p", { class: "faint" }, note)];
    });
}
