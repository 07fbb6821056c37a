import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { sandboxFor, until } from './support.mjs'

/** Makes a sandbox for each set of metadata, oldest first, and a mark that only they carry. */
async function makeGroup(t, sets) {
  const mark = { group: randomUUID() }
  const infos = []
  for (const metadata of sets) {
    const info = await (await sandboxFor(t, { metadata: { ...mark, ...metadata } })).getInfo()
    infos.push(info)
    await until(() => Date.now() > info.startedAt)
  }
  return { mark, infos, ids: idsOf(infos) }
}

const idsOf = (infos) => infos.map((info) => info.sandboxId)

async function pagesOf(options) {
  const pages = []
  for (const paginator = Sandbox.list(options); paginator.hasNext; ) pages.push(idsOf(await paginator.nextItems()))
  return pages
}

const find = async (query) => (await pagesOf({ query })).flat()

test('list: an entry says what getInfo says', async (t) => {
  const { mark, infos } = await makeGroup(t, [{}])
  const [entry] = await Sandbox.list({ query: { metadata: mark } }).nextItems()
  for (const key of ['sandboxId', 'templateId', 'metadata', 'startedAt', 'endAt', 'state', 'cpuCount', 'memoryMB']) {
    assert.deepEqual(entry[key], infos[0][key], key)
  }
})

test('list: every pair of the metadata filter must match, whatever its characters', async (t) => {
  const odd = { 'a b&c=d': '100% + é/?' }
  const { mark, ids } = await makeGroup(t, [{ tier: 'a', ...odd }, { tier: 'a' }, { tier: 'ab' }])
  assert.deepEqual(await find({ metadata: { ...mark, tier: 'a' } }), [ids[1], ids[0]])
  assert.deepEqual(await find({ metadata: { ...mark, ...odd } }), [ids[0]])
  assert.deepEqual(await find({ metadata: { ...mark, ...odd, tier: 'ab' } }), [])
})

test('list: filters by state, template and start', async (t) => {
  const { mark, infos, ids } = await makeGroup(t, [{}, {}])
  const both = ids.toReversed()
  assert.deepEqual(await find({ metadata: mark, state: ['running', 'paused'] }), both)
  assert.deepEqual(await find({ metadata: mark, state: ['paused'] }), [])
  assert.deepEqual(await find({ metadata: mark, template: 'base' }), both)
  assert.deepEqual(await find({ metadata: mark, template: 'unknown' }), [])
  assert.deepEqual(await find({ metadata: mark, startedAfter: infos[1].startedAt }), [ids[1]])
})

test('list: pages come in either order, and the last one is not empty', async (t) => {
  const { mark, ids } = await makeGroup(t, [{}, {}, {}, {}])
  const [a, b, c, d] = ids
  assert.deepEqual(await pagesOf({ query: { metadata: mark }, limit: 2 }), [[d, c], [b, a]])
  assert.deepEqual(await pagesOf({ query: { metadata: mark }, limit: 3, order: 'asc' }), [[a, b, c], [d]])
})

test('list: paging goes on after the last entry of a page is killed', async (t) => {
  const { mark, ids } = await makeGroup(t, [{}, {}, {}])
  const paginator = Sandbox.list({ query: { metadata: mark }, limit: 2 })
  assert.deepEqual(idsOf(await paginator.nextItems()), [ids[2], ids[1]])
  await Sandbox.kill(ids[1])
  assert.deepEqual(idsOf(await paginator.nextItems()), [ids[0]])
  assert.deepEqual(await find({ metadata: mark }), [ids[2], ids[0]])
})
