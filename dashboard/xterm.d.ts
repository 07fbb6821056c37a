// The build makes xterm.js from Debian's package of release 3, which has no types. This is what the page uses.
export class Terminal {
    constructor(options: object);
    readonly cols: number;
    readonly rows: number;
    open(parent: HTMLElement): void;
    attachCustomKeyEventHandler(handler: (event: KeyboardEvent) => boolean): void;
    resize(cols: number, rows: number): void;
    write(text: string): void;
    focus(): void;
    dispose(): void;
    on(event: "data", listener: (text: string) => void): void;
}
