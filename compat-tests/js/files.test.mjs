import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { assertSameBytes, sandboxFor, stdoutOf } from './support.mjs'

const written = ({ name, path, type }) => ({ name, path, type })

test('files: text is written over what was there, under new directories that the user owns', async (t) => {
  const sandbox = await sandboxFor(t)
  assert.deepEqual(written(await sandbox.files.write('a/b.txt', 'a longer text')), {
    name: 'b.txt',
    path: '/home/user/a/b.txt',
    type: 'file',
  })
  for (const text of ['é\r\n--\n', '']) {
    await sandbox.files.write('~/a/b.txt', text)
    assert.equal(await sandbox.files.read('/home/user/a/b.txt'), text)
  }
  assert.equal(await stdoutOf(sandbox, 'stat -c "%U %a" a a/b.txt'), 'user 755\nuser 644\n')
})

test('files: the user picks the home and the owner', async (t) => {
  const sandbox = await sandboxFor(t)
  assert.equal((await sandbox.files.write('x', 'x', { user: 'root' })).path, '/root/x')
  assert.equal((await sandbox.files.getInfo('/root/x')).owner, 'root')
})

const bytes = randomBytes(3_000_001)
const sources = {
  buffer: () => Uint8Array.from(bytes).buffer,
  blob: () => new Blob([bytes]),
  stream: () => ReadableStream.from([bytes.subarray(0, 1), bytes.subarray(1, 70_000), bytes.subarray(70_000)]),
}
const forms = { 'by default': {}, 'as raw bytes': { useOctetStream: true }, 'with gzip': { gzip: true } }
for (const [kind, source] of Object.entries(sources)) {
  for (const [form, options] of Object.entries(forms)) {
    test(`files: a ${kind} written ${form} arrives intact`, async (t) => {
      const sandbox = await sandboxFor(t)
      await sandbox.files.write('data', source(), options)
      assert.equal(await stdoutOf(sandbox, 'sha256sum <data'), `${createHash('sha256').update(bytes).digest('hex')}  -\n`)
    })
  }
}

test('files: are read as bytes, a blob, a stream, or with gzip', async (t) => {
  const { files } = await sandboxFor(t)
  await files.write('data', new Blob([bytes]))
  assertSameBytes(await files.read('data', { format: 'bytes' }), bytes)
  assertSameBytes(await files.read('data', { format: 'bytes', gzip: true }), bytes)
  assertSameBytes(Buffer.from(await (await files.read('data', { format: 'blob' })).arrayBuffer()), bytes)
  assertSameBytes(Buffer.concat(await Array.fromAsync(await files.read('data', { format: 'stream' }))), bytes)
})

test('files: those in /proc are read to their end', async (t) => {
  const sandbox = await sandboxFor(t)
  assert.equal(await sandbox.files.read('/proc/sys/kernel/ostype'), 'Linux\n')
})

test('files: many go in one call', async (t) => {
  const sandbox = await sandboxFor(t)
  const names = Array.from({ length: 300 }, (_, i) => String(1000 + i))
  const infos = await sandbox.files.write(names.map((name) => ({ path: `many/${name}`, data: `${name}\n` })))
  assert.deepEqual(infos.map(written), names.map((name) => ({ name, path: `/home/user/many/${name}`, type: 'file' })))
  assert.equal(await stdoutOf(sandbox, 'cat many/*'), `${names.join('\n')}\n`)
})

const oddNames = ['a b', 'a+b', 'a%20b', 'a&b=c?d#e', 'a"b', "a'b", 'a;b', 'a\\b', 'a\nb', '-a', '.a', '日本語🙂', 'n'.repeat(255)]
const writers = {
  'one by one': (files, entries) => Promise.all(entries.map(({ path, data }) => files.write(path, data))),
  together: (files, entries) => files.write(entries),
}
for (const [how, write] of Object.entries(writers)) {
  test(`files: odd names survive being written ${how}`, async (t) => {
    const { files } = await sandboxFor(t)
    await write(files, oddNames.map((name) => ({ path: `odd/${name}`, data: name })))
    assert.deepEqual((await files.list('odd')).map((entry) => entry.name).sort(), oddNames.toSorted())
    for (const name of oddNames) assert.equal(await files.read(`odd/${name}`), name)
  })
}

test('files: each upload replaces the metadata', async (t) => {
  const { files } = await sandboxFor(t)
  const first = await files.write('m/x', '', { metadata: { Author: 'Ada L', stage: '1' } })
  assert.deepEqual(first.metadata, { author: 'Ada L', stage: '1' })
  await files.write('m/x', '', { metadata: { stage: '2' }, useOctetStream: true })
  assert.deepEqual((await files.list('m'))[0].metadata, { stage: '2' })
  await files.write('m/x', '')
  assert.equal((await files.getInfo('m/x')).metadata, undefined)
})

test('files: getInfo describes a file and a link', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.commands.run('printf 12345 >x; chmod 640 x; touch -d @1700000000.5 x; ln -s x link')
  const { name, path, type, size, mode, permissions, owner, group, modifiedTime } = await sandbox.files.getInfo('x')
  assert.deepEqual(
    [name, path, type, size, mode, permissions, owner, group, modifiedTime],
    ['x', '/home/user/x', 'file', 5, 0o640, '-rw-r-----', 'user', 'user', new Date(1_700_000_000_500)],
  )
  const link = await sandbox.files.getInfo('link')
  assert.deepEqual([link.type, link.symlinkTarget], ['symlink', '/home/user/x'])
})

test('files: list goes depth first, by name, as deep as asked', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.commands.run('mkdir -p /tmp/t/a/b; cd /tmp/t; touch z .h a/b/c')
  const list = async (depth) => (await sandbox.files.list('/tmp/t', { depth })).map((e) => `${e.type} ${e.path}`)
  assert.deepEqual(await list(), ['file /tmp/t/.h', 'dir /tmp/t/a', 'file /tmp/t/z'])
  assert.deepEqual(await list(2), ['file /tmp/t/.h', 'dir /tmp/t/a', 'dir /tmp/t/a/b', 'file /tmp/t/z'])
})

test('files: directories are made, moved and removed', async (t) => {
  const { files } = await sandboxFor(t)
  assert.equal(await files.makeDir('a/b'), true)
  assert.equal(await files.makeDir('a/b'), false)
  await files.write('a/b/x', 'x')
  assert.deepEqual(written(await files.rename('a', 'new/c')), { name: 'c', path: '/home/user/new/c', type: 'dir' })
  assert.deepEqual([await files.exists('a'), await files.read('new/c/b/x')], [false, 'x'])
  await files.remove('new')
  await files.remove('new')
  assert.equal(await files.exists('new'), false)
})
