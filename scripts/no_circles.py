"""An import-linter contract: no modules import each other, not even for types or inside a function."""

import graphlib

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    def check(self, graph, verbose):
        def imports(module):
            # The linter cannot see compiled modules, and takes their import for one of their package.
            for other in graph.find_modules_directly_imported_by(module):
                lines = graph.get_import_details(importer=module, imported=other)
                if any("_native" not in line["line_contents"] for line in lines):
                    yield other

        try:
            graphlib.TopologicalSorter({module: set(imports(module)) for module in graph.modules}).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["circle"])))
