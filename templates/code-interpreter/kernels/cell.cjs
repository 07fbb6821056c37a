// Runs a cell as a browser's console would: V8's REPL mode allows await at the top, and declaring a name again.
const { existsSync } = require('node:fs')
const { Session } = require('node:inspector/promises')
const { createRequire } = require('node:module')
const { join } = require('node:path')
const vm = require('node:vm')

const GLOBAL_PREFIX = '/usr/local/lib' // "npm install --global" fills its node_modules.
const session = new Session()
session.connect()

// A package is looked for as if from a file in the current directory, then among the global ones, and last among
// Debian's. Node itself cannot be asked: it puts Debian's in front, and remembers what it has not found.
function origin(name) {
  const local = join(process.cwd(), 'cell.js')
  const [packageName] = /^(@[^/]+\/)?[^./#][^/]*/.exec(name) ?? []
  if (!packageName) return local
  const places = createRequire(local).resolve.paths(name) ?? []
  const isLocal = places.some((place) => place.endsWith('/node_modules') && existsSync(join(place, packageName)))
  return isLocal ? local : join(GLOBAL_PREFIX, 'cell.js')
}

function importFrom(filename, ...request) {
  const options = { filename, importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER }
  return vm.runInThisContext('(name, options) => import(name, options)', options)(...request)
}

globalThis.require = Object.assign((name) => createRequire(origin(name))(name), {
  resolve: (name) => createRequire(origin(name)).resolve(name),
  cache: require.cache,
})
globalThis.module = { exports: (globalThis.exports = {}) }
globalThis.__import = async (name, options) => importFrom(origin(name), name, options)
process.removeAllListeners('warning') // Node calls that loader experimental, in the cell's output.

// Only the inspector can turn its description of a value into the value.
async function valueOf({ objectId, value, unserializableValue }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value
  const { result: target } = await session.post('Runtime.evaluate', { expression: 'globalThis', objectGroup: 'cell' })
  await session.post('Runtime.callFunctionOn', {
    objectId: target.objectId,
    functionDeclaration: 'function (value) { this.__value = value }',
    arguments: [{ objectId }],
  })
  const taken = globalThis.__value
  delete globalThis.__value
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  return taken
}

async function run(expression) {
  const begin = () => session.post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'cell' })
  const { result, exceptionDetails } = await vm.runInNewContext('begin()', { begin }, { breakOnSigint: true })
  if (exceptionDetails) throw await valueOf(exceptionDetails.exception)
  return valueOf(result)
}

let interrupt = () => {}
process.on('SIGINT', () => interrupt(new Error('The cell was interrupted')))

exports.evaluate = (code, language) => {
  const typed = language === 'typescript'
  const script = typed || /\b(im|ex)port\b/.test(code) ? require('./script.cjs').toScript(code, typed) : code
  return new Promise((resolve, reject) => {
    interrupt = reject
    run(script).then(resolve, reject)
  })
}
