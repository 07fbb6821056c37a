// A Jupyter kernel for JavaScript and TypeScript: node node.cjs LANGUAGE CONNECTION_FILE
// This file speaks the protocol, and cell.cjs runs the code.
const { createHmac, randomUUID } = require('node:crypto')
const { readFileSync } = require('node:fs')
const { inspect, types } = require('node:util')
const { Publisher, Reply, Router } = require('zeromq')
const { evaluate } = require('./cell.cjs')

const DELIMITER = '<IDS|MSG>'
const VERSION = '5.3'
const [language, connectionFile] = process.argv.splice(2)
const connection = JSON.parse(readFileSync(connectionFile, 'utf8'))
const session = randomUUID()

// Without a timeout it sends at once, so output leaves even while a cell holds the thread.
const iopub = new Publisher({ sendTimeout: 0, sendHighWaterMark: 0 })
let current = {} // The header of the request to which output belongs.
let count = 0

function sign(parts) {
  return parts.reduce((hmac, part) => hmac.update(part), createHmac('sha256', connection.key)).digest('hex')
}

function send(socket, route, parent, type, content) {
  const header = { msg_id: randomUUID(), session, username: '', date: new Date(), msg_type: type, version: VERSION }
  const parts = [header, parent, {}, content].map((part) => JSON.stringify(part))
  return socket.send([...route, DELIMITER, sign(parts), ...parts])
}

function publish(type, content, parent = current) {
  return send(iopub, [type], parent, type, content)
}

function describe(error) {
  if (!types.isNativeError(error)) return { ename: 'Error', evalue: inspect(error), traceback: [] }
  const traceback = String(error.stack).split('\n')
  const ours = traceback.findIndex((line) => line.includes('node:inspector') || line.includes(__dirname))
  return { ename: error.name, evalue: error.message, traceback: ours < 0 ? traceback : traceback.slice(0, ours) }
}

async function execute({ code, silent }, header) {
  current = header
  const execution_count = silent ? count : ++count
  publish('execute_input', { code, execution_count })
  try {
    const value = await evaluate(code, language)
    if (value !== undefined && !silent) {
      const text = inspect(value, { depth: 4, maxArrayLength: null, maxStringLength: null })
      publish('execute_result', { execution_count, data: { 'text/plain': text }, metadata: {} })
    }
    return { status: 'ok', execution_count }
  } catch (error) {
    publish('error', describe(error))
    return { status: 'error', execution_count, ...describe(error) }
  }
}

const handlers = {
  execute_request: execute,
  kernel_info_request: () => ({ status: 'ok', protocol_version: VERSION, language_info: { name: language } }),
  shutdown_request: () => process.exit(),
}

async function serve(socket) {
  for await (const frames of socket) {
    const start = frames.findIndex((frame) => String(frame) === DELIMITER)
    const [signature, ...parts] = frames.slice(start + 1, start + 6)
    if (String(signature) !== sign(parts)) continue
    const [header, , , content] = parts.map((part) => JSON.parse(part))
    if (!Object.hasOwn(handlers, header.msg_type)) continue

    publish('status', { execution_state: 'busy' }, header)
    const reply = await handlers[header.msg_type](content, header)
    await send(socket, frames.slice(0, start), header, header.msg_type.replace(/request$/, 'reply'), reply)
    publish('status', { execution_state: 'idle' }, header)
  }
}

async function echo(socket) {
  for await (const frames of socket) await socket.send(frames)
}

function capture(name) {
  process[name].write = (chunk, ...rest) => {
    publish('stream', { name, text: Buffer.from(chunk).toString() })
    if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1))
    return true
  }
}

async function main() {
  const sockets = { iopub, shell: new Router(), control: new Router(), hb: new Reply() }
  for (const [name, socket] of Object.entries(sockets)) {
    await socket.bind(`tcp://${connection.ip}:${connection[`${name}_port`]}`)
  }
  capture('stdout')
  capture('stderr')
  process.on('uncaughtException', (error) => console.error('Uncaught', error))
  await Promise.all([serve(sockets.shell), serve(sockets.control), echo(sockets.hb)])
}

main()
