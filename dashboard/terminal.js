// A shell in a sandbox: xterm.js on a terminal session's WebSocket. Leaving the tab hangs up on the shell.
import { call, toBase64 } from "./api.js";
import { h, show } from "./dom.js";
import { messageOf } from "./format.js";
import { button } from "./ui.js";

const SIGHUP = 1;
const INPUT_MAX = 16384; // Of one frame.
const OPTIONS = {
    fontFamily: 'ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace',
    fontSize: 14,
    lineHeight: 1.2, // With less, it cuts off underscores.
    scrollback: 5000,
    theme: { background: "#111816", foreground: "#dfe7e4" },
};

/** @typedef {import("./xterm.js").Terminal} Terminal */

/** @param {Terminal} terminal @param {HTMLElement} box */
function fit(terminal, box) {
    const screen = box.querySelector(".xterm-screen")?.getBoundingClientRect();
    if (!screen?.width || !screen.height) return;
    const scrollbar = 16;
    terminal.resize(
        Math.max(20, Math.floor(((box.clientWidth - scrollbar) * terminal.cols) / screen.width)),
        Math.max(5, Math.floor((box.clientHeight * terminal.rows) / screen.height)),
    );
}

/**
 * Keeps what is typed until `signal`, since a command that has lost its start would still run.
 * @param {AbortSignal} signal
 */
function typedAhead(signal) {
    /** @type {string[]} */
    const keys = [];
    /** @param {KeyboardEvent} event */
    function keep(event) {
        const key = { Enter: "\r", Backspace: "\x7f" }[event.key] ?? event.key;
        if (key.length > 1 || event.ctrlKey || event.metaKey || document.querySelector("dialog[open]")) return;
        event.preventDefault();
        event.stopPropagation();
        keys.push(key);
    }
    addEventListener("keydown", keep, { signal, capture: true });
    return keys;
}

/**
 * Runs a shell until it ends, and returns why it did.
 * @param {Sandbox} sandbox @param {HTMLElement} box @param {HTMLElement} status Which the keyboard can leave to.
 * @param {AbortSignal} signal Also takes the terminal off the page.
 * @param {AbortController} starting Which this aborts once the shell takes the keyboard.
 * @returns {Promise<string>}
 */
async function runShell(sandbox, box, status, signal, starting) {
    const early = typedAhead(AbortSignal.any([signal, starting.signal]));
    const { Terminal } = await import("./xterm.js");
    signal.throwIfAborted();
    const terminal = new Terminal(OPTIONS);
    signal.addEventListener("abort", () => terminal.dispose());
    box.replaceChildren();
    terminal.open(box);
    fit(terminal, box);
    terminal.attachCustomKeyEventHandler((event) => {
        const leaves = event.key === "Escape" && event.shiftKey;
        if (leaves) status.focus();
        return !leaves;
    });

    const size = () => ({ cols: terminal.cols, rows: terminal.rows });
    const path = `/v1/sandboxes/${sandbox.id}/terminal-sessions`;
    const { id, attach } = await call("POST", path, { body: { size: size() }, signal });
    // Not attach.url: that has the server's public name, and the page may have come through a tunnel.
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/v1/sessions/${id}/attach`);
    let seq = 0;
    /** @param {string} type @param {object} fields */
    function send(type, fields = {}) {
        if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, seq: ++seq, ...fields }));
    }
    function hangUp() {
        send("signal", { signal: SIGHUP });
        if (socket.readyState === WebSocket.OPEN) send("close");
        else socket.close();
        socket.onmessage = null;
    }
    /** @param {string} text */
    function type(text) {
        const input = new TextEncoder().encode(text);
        for (let at = 0; at < input.length; at += INPUT_MAX)
            send("input", { data_base64: toBase64(input.subarray(at, at + INPUT_MAX)) });
    }
    const resizes = new ResizeObserver(() => {
        if (signal.aborted) return;
        fit(terminal, box);
        send("resize", size());
    });
    addEventListener("pagehide", hangUp, { signal });
    signal.addEventListener("abort", hangUp);
    terminal.on("data", type);

    const decoder = new TextDecoder();
    let ending = "The connection was lost.";
    socket.onopen = () => send("attach", { token: attach.token });
    socket.onmessage = ({ data }) => {
        const frame = JSON.parse(data);
        if (frame.type === "stdout") {
            const output = Uint8Array.from(atob(frame.data_base64), (character) => character.charCodeAt(0));
            terminal.write(decoder.decode(output, { stream: true }));
        } else if (frame.type === "process_started") {
            show(status, h("span", { class: "faint" }, "Shift+Esc moves the keyboard out of the terminal."));
            resizes.observe(box);
            terminal.focus();
            starting.abort();
            type(early.join(""));
        } else if ("exit_code" in frame) {
            ending = `The shell has ended with status ${frame.exit_code}.`;
        } else if (frame.type === "error") {
            ending = messageOf(frame.message);
        }
    };
    await new Promise((resolve) => socket.addEventListener("close", resolve));
    resizes.disconnect();
    return ending;
}

/** @param {Place} place @param {() => Sandbox} sandbox */
export function terminalTab({ signal }, sandbox) {
    const box = h("div");
    const status = h("p", { class: "tools", role: "status", tabindex: -1 });
    let shell = new AbortController();
    signal.addEventListener("abort", () => shell.abort());
    async function start() {
        shell.abort();
        shell = new AbortController();
        show(status, "Connecting…");
        const starting = new AbortController();
        const ending = await runShell(sandbox(), box, status, shell.signal, starting).catch(messageOf);
        starting.abort();
        show(status, ending, button("New shell", restart));
    }
    function restart() {
        if (sandbox().state !== "running") throw new Error(`the sandbox is ${sandbox().state}: resume it first`);
        start();
    }
    start();
    return h("div", { class: "stack" }, h("div", { class: "console" }, box), status);
}
