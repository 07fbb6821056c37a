// Node's JUnit reporter, less the pass that Node awards to a file whose tests were all left out by name.
import { junit } from 'node:test/reporters'

async function* withoutEmptyFiles(events) {
  let start // Held back until the next event shows whether its file ran anything.
  for await (const event of events) {
    const isFile = event.data.name?.endsWith('.test.mjs')
    if (isFile && event.type === 'test:start') start = event
    else if (isFile && event.type === 'test:fail') yield* [start, event]
    else if (!isFile) yield event
  }
}

export default (events) => junit(withoutEmptyFiles(events))
