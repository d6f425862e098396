// @ts-check
// Prints each argument that is not TraceQL.

// The parser recovers from errors unless it is strict.
const parser = require("@grafana/lezer-traceql").parser.configure({ strict: true });

for (const query of process.argv.slice(1)) {
  try {
    parser.parse(query);
  } catch {
    console.log(query);
  }
}
