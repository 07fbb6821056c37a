// Turns a module, perhaps with types, into a script whose declarations stay for later cells.
const ts = require('typescript')

function withoutTypes(code) {
  const compilerOptions = { target: 'ES2022', module: 'ESNext', moduleDetection: 'force', verbatimModuleSyntax: true }
  const { outputText, diagnostics } = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true })
  if (diagnostics.length > 0) throw new SyntaxError(ts.flattenDiagnosticMessageText(diagnostics[0].messageText, '\n'))
  return outputText
}

function importAsDeclarations({ importClause, moduleSpecifier, attributes }) {
  const options = attributes ? `, { with: { ${attributes.elements.map((element) => element.getText())} } }` : ''
  const loaded = `await __import(${moduleSpecifier.getText()}${options})`
  const { name, namedBindings } = importClause ?? {}
  const asMember = (element) => `${(element.propertyName ?? element.name).getText()}: ${element.name.text}`
  const members = namedBindings?.elements?.map(asMember) ?? []
  if (name) members.push(`default: ${name.text}`)
  const whole = namedBindings?.name ? `const ${namedBindings.name.text} = ${loaded};` : ''
  return `const { ${members} } = ${loaded};${whole}`
}

function replacement(node) {
  if (ts.isImportDeclaration(node)) return importAsDeclarations(node)
  if (ts.isExportDeclaration(node)) return ''
  if (node.kind === ts.SyntaxKind.ExportKeyword) return ''
  if (node.kind === ts.SyntaxKind.DefaultKeyword) return ''
  if (node.kind === ts.SyntaxKind.ImportKeyword) return '__import'
}

exports.toScript = (code, typed) => {
  const source = ts.createSourceFile('cell.mjs', typed ? withoutTypes(code) : code, ts.ScriptTarget.Latest, true)
  let script = ''
  let copied = 0
  const visit = (node) => {
    const text = replacement(node)
    if (text === undefined) return ts.forEachChild(node, visit)
    script += source.text.slice(copied, node.getStart()) + text
    copied = node.end
  }
  visit(source)
  return script + source.text.slice(copied)
}
