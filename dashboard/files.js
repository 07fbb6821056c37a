// A sandbox's files, with the rights of its user. Nothing here repeats by itself, since each call counts as use.
import { ApiError, call, randomId, request, toBase64 } from "./api.js";
import { h, show } from "./dom.js";
import { absolute, bytes, MIB, messageOf } from "./format.js";
import { address, button, dialog, empty, live, refresh, save, table, toast } from "./ui.js";

const PIECE = 4 * MIB;
const TEXT_MAX = MIB / 2;
const ROWS_MAX = 2000;

/** Never SVG: opened in a tab of its own, its scripts would have this page's origin. */
const IMAGES = new Map(
    ["png", "jpeg", "jpg", "gif", "webp"].map((ending) => [ending, `image/${ending.replace("jpg", "jpeg")}`]),
);

class Disk {
    /** @param {() => Sandbox} sandbox @param {AbortSignal} signal */
    constructor(sandbox, signal) {
        this.sandbox = sandbox;
        this.signal = signal;
    }

    /** @param {string} verb */
    route(verb) {
        return `/v1/sandboxes/${this.sandbox().id}/files:${verb}`;
    }

    /** @param {string} verb @param {object} body */
    call(verb, body) {
        return call("POST", this.route(verb), { body, signal: this.signal });
    }

    /** @param {string} path */
    link(path) {
        return address(["sandboxes", this.sandbox().id, "files"], { path });
    }

    /** @param {string} path @param {number} offset @param {number} length */
    async read(path, offset, length) {
        return (
            await request("POST", this.route("read"), { body: { path, offset, length }, signal: this.signal })
        ).blob();
    }

    /** @param {FileEntry} entry */
    async download({ path, name }) {
        const pieces = [];
        do pieces.push(await this.read(path, pieces.length * PIECE, PIECE));
        while (pieces[pieces.length - 1].size === PIECE);
        save(new Blob(pieces), name);
    }

    /**
     * A file of several pieces gets its name only once it is whole.
     * @param {File} file @param {string} path @param {(sent: number) => void} report
     */
    async upload(file, path, report) {
        const target = file.size > PIECE ? path.replace(/[^/]*$/, `.upload-${randomId()}`) : path;
        try {
            for (let at = 0; at === 0 || at < file.size; at += PIECE) {
                report(at);
                const piece = new Uint8Array(await file.slice(at, at + PIECE).arrayBuffer());
                // Without the signal, since it goes on while the user looks elsewhere.
                await call("POST", this.route("write"), {
                    body: { path: target, data_base64: toBase64(piece), append: at > 0 },
                });
            }
            if (target !== path)
                await call("POST", this.route("rename"), { body: { old_path: target, new_path: path } });
        } catch (error) {
            if (target !== path) await call("POST", this.route("remove"), { body: { path: target } }).catch(() => {});
            throw error;
        }
    }
}

/** @param {Disk} disk @param {string} path @param {Child[]} tools */
function toolbar(disk, path, ...tools) {
    const names = path.split("/").filter(Boolean);
    const steps = names.map((name, at) => [
        at > 0 && "/",
        h("a", { href: disk.link(`/${names.slice(0, at + 1).join("/")}`) }, name),
    ]);
    const trail = h(
        "nav",
        { class: "trail", "aria-label": "Path" },
        h("a", { href: disk.link("/"), "aria-label": "Root" }, "/"),
        steps,
    );
    return h("div", { class: "heading" }, trail, h("div", { class: "tools" }, tools, button("Refresh", refresh)));
}

/** @param {Disk} disk @param {string} directory @param {FileEntry[]} entries @param {HTMLElement} progress */
function chooseUploads(disk, directory, entries, progress) {
    /** @param {File[]} files */
    async function send(files) {
        for (const file of files) {
            /** @param {number} sent */
            const report = (sent) => show(progress, `Uploading ${file.name}: ${bytes(sent)} of ${bytes(file.size)}`);
            await disk.upload(file, `${directory.replace(/\/$/, "")}/${file.name}`, report).then(
                () => toast(`Uploaded ${file.name}`),
                (error) => toast(`${file.name}: ${messageOf(error)}`, "bad"),
            );
        }
        show(progress);
        refresh();
    }
    const input = h("input", { type: "file", multiple: true });
    input.onchange = () => {
        const files = [...(input.files ?? [])];
        const taken = files.map(({ name }) => name).filter((name) => entries.some((entry) => entry.name === name));
        if (!taken.length) return send(files);
        const warning = h("p", {}, `This directory already has ${taken.join(", ")}.`);
        dialog("Replace files?", warning, { verb: "Replace", danger: true, submit: () => void send(files) });
    };
    input.click();
}

/** @param {Disk} disk @param {string} path @param {FileEntry[]} entries @param {HTMLElement} progress */
function listing(disk, path, entries, progress) {
    /** @param {FileEntry} entry */
    const isDirectory = (entry) => entry.file_type === "directory";
    /** @param {FileEntry} entry */
    const name = (entry) => [
        h("a", { class: entry.file_type, href: disk.link(entry.path) }, entry.name, isDirectory(entry) && "/"),
        entry.symlink_target && h("span", { class: "faint" }, ` → ${entry.symlink_target}`),
    ];
    const sorted = [...entries].sort((a, b) => Number(isDirectory(b)) - Number(isDirectory(a)));
    const rows = table(sorted.slice(0, ROWS_MAX), (entry) => entry.path, [
        ["Name", name, "wraps"],
        ["Size", (entry) => entry.file_type === "file" && bytes(entry.size_bytes), "number"],
        ["Modified", (entry) => absolute(entry.modified_at), "minor"],
        ["Actions", (entry) => entry.file_type === "file" && button("Download", () => disk.download(entry)), "actions"],
    ]);
    return [
        toolbar(
            disk,
            path,
            button("Upload", () => chooseUploads(disk, path, entries, progress), "primary"),
        ),
        entries.length ? rows : empty("This directory is empty"),
        entries.length > ROWS_MAX &&
            h("p", { class: "faint" }, `These are the first ${ROWS_MAX} of ${entries.length}.`),
    ];
}

/** @param {Disk} disk @param {FileEntry} entry */
async function preview(disk, { path, name }) {
    const type = IMAGES.get(name.toLowerCase().replace(/.*\./, ""));
    const content = await disk.read(path, 0, (type ? PIECE : TEXT_MAX) + 1);
    if (type && content.size <= PIECE) {
        const src = URL.createObjectURL(new Blob([content], { type }));
        disk.signal.addEventListener("abort", () => URL.revokeObjectURL(src));
        return h("div", { class: "card picture" }, h("img", { src, alt: name }));
    }
    const text = await content.slice(0, TEXT_MAX).text();
    if (!text) return empty("This file is empty");
    if (type || text.includes("\0")) return empty("This file cannot be shown here", "You can download it.");
    return [
        h("pre", { class: "card", tabindex: 0 }, text),
        content.size > TEXT_MAX && h("p", { class: "faint" }, `This is its first ${bytes(TEXT_MAX)}.`),
    ];
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function filesTab({ query, signal }, sandbox) {
    const disk = new Disk(sandbox, signal);
    const progress = h("div", { role: "status" });
    async function render() {
        // A refresh follows "Pause", and asking the guest then could wake it again.
        const { state } = await call("GET", `/v1/sandboxes/${sandbox().id}`, { signal });
        if (state !== "running") return empty(`The sandbox is ${state}`, "Resume it to use its files.");
        /** @type {{entry: FileEntry}} */
        const { entry } = await disk.call("stat", { path: query.get("path") || "~" });
        if (entry.file_type === "directory" || entry.file_type === "symlink") {
            try {
                return listing(disk, entry.path, (await disk.call("list", { path: entry.path })).entries, progress);
            } catch (error) {
                if (!(entry.file_type === "symlink" && error instanceof ApiError && error.status === 400)) throw error;
            }
        }
        return [
            toolbar(
                disk,
                entry.path,
                button("Download", () => disk.download(entry)),
            ),
            await preview(disk, entry),
        ];
    }
    return h("div", { class: "stack" }, progress, live(signal, 0, render));
}
