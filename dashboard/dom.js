// Making and updating elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child} child @returns {(Node | string)[]} */
function flatten(child) {
    return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child} children */
function furnish(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) {
        if (typeof value === "function") Object.assign(element, { [name]: value });
        else if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
    }
    for (const child of flatten(children)) element.append(child);
    return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
    return furnish(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
    return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
function identity(node) {
    return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
    if (!(old instanceof Element && fresh instanceof Element)) {
        if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
        return;
    }
    for (const name of old.getAttributeNames())
        if (!fresh.hasAttribute(name) && name !== "aria-busy") old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
    show(old, [...fresh.childNodes]);
}

/**
 * Makes an element hold these children. It keeps each node that has the same tag and `data-key` as before, so that a
 * refresh disturbs no focus, selection or scrolling. Of handlers, such a node takes over only `onclick`.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
    /** @type {Map<string, ChildNode[]>} */
    const spare = new Map();
    for (const node of parent.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
    const wanted = flatten(children).map((child) => {
        const fresh = typeof child === "string" ? new Text(child) : child;
        const old = spare.get(identity(fresh))?.shift();
        if (old) update(old, fresh);
        return old ?? fresh;
    });
    for (const node of [...spare.values()].flat()) node.remove();
    let next = parent.firstChild;
    for (const node of wanted) {
        if (node === next) next = next.nextSibling;
        else parent.insertBefore(node, next);
    }
}
