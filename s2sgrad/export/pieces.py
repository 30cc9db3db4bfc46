"""The compiler's own products in an export: generated functions, and the calls that it resolves at run time."""

from __future__ import annotations

import ast
import os
import types
from typing import Any

from s2sgrad.backends.python import link
from s2sgrad.backends.python.expressions import literal
from s2sgrad.backends.python.statements import Listing
from s2sgrad.driver.variants import RuntimeCall, Variant
from s2sgrad.export import scopes
from s2sgrad.export.addresses import module_of
from s2sgrad.export.assumptions import Translator, conjunction
from s2sgrad.export.module import Module, Unexportable, block
from s2sgrad.export.values import Values
from s2sgrad.guards import terms
from s2sgrad.ir.nodes import Role
from s2sgrad.runtime.provenance import Resolver, is_library


class Pieces:
    def __init__(self, module: Module) -> None:
        self.module, self.values = module, Values(module, self._spell)
        self.has_sites = False
        self._only_named: set[Resolver] = set()
        """The derivatives that the function being written only hands to a site, whose pieces have their code."""

    def _spell(self, value: Any, hint: str) -> str | None:
        if isinstance(value, RuntimeCall):
            return self.module.once(id(value), "dispatch", lambda name: self._site(value, name))
        if isinstance(value, Resolver) and value in self._only_named:
            return self.values.helpers.support("built_in")
        if isinstance(value, Resolver):
            raise Unexportable(
                "this needs the compiler at run time, so it cannot be exported", "Call the derivative instead."
            )
        if isinstance(value, Listing):
            function = self.function(value, f"_{value.name}")
            return f"{self.values.spell(types.SimpleNamespace)}(name={literal(value.name)}, function={function})"
        listing = link.listing_of(value)
        return None if listing is None else self.function(listing, f"_{listing.name}")

    def function(self, listing: Listing, hint: str) -> str:
        return self.module.once(id(listing), hint, lambda name: self._write(listing, name))

    def variant(self, variant: Variant, hint: str) -> str:
        """The name of its function. The user's modules that its guard mentions become places to look for objects."""
        listing = link.listing_of(variant.function)
        assert listing is not None
        mentioned = [term.value for term in variant.guard.term.walk() if isinstance(term, terms.Constant)]
        for each in [listing.references.namespace, *mentioned]:
            namespace = each.__globals__ if isinstance(each, types.FunctionType) else each
            if (module := module_of(namespace)) is not None and not is_library(module.__name__):
                self.values.homes[module.__name__] = None
        memory = variant.compiled.program.sites if variant.compiled else ()
        self.values.are_written |= any(site.written and site.is_global for site in memory)
        outer, self._only_named = self._only_named, _only_named(variant)
        try:
            return self.function(listing, hint)
        finally:
            self._only_named = outer

    def _write(self, listing: Listing, name: str) -> None:
        self.module.functions[name] = ""  # it stands before the functions that it calls
        text = link.text_of(listing.lines)
        (tree,) = ast.parse(text).body
        hidden, edits = scopes.local_names(tree), []
        for use in scopes.free_names(tree):
            try:
                edits.append(scopes.replacing(use, self._outside(listing, use, hidden)))
            except Unexportable as error:
                error.origin = error.origin or listing.lines[use.lineno - 1].origin
                raise
        declarations = {node.lineno for node in ast.walk(tree) if isinstance(node, (ast.Global, ast.Nonlocal))}
        header, *body = scopes.edited(text, edits).rstrip().split("\n")
        body = [line for n, line in enumerate(body, 2) if n not in declarations]
        self.module.functions[name] = block([f"def {name}{header[header.index('(') :]}", *body])

    def _outside(self, listing: Listing, use: ast.Name, hidden: set[str]) -> str:
        """How the export reaches what a generated function has from its closure or the user's globals."""
        references, name = listing.references, use.id
        if name in references.cells and name not in references.variables:
            return self.module.visible(self.values.named(references.cells[name].cell_contents, name), hidden)
        home = references.cells.get(name, references.namespace)
        if isinstance(use.ctx, ast.Store) and module_of(home) is None:
            advice = "Return the value instead, or make it a global of a module that can be imported."
            raise Unexportable(f"the function assigns to `{name}`, which an export cannot reach", advice)
        return self.values.variable(home, name, hidden)

    def _site(self, site: RuntimeCall, name: str) -> None:
        """Choose among the specialisations that the example call has made."""
        self.has_sites, self.module.functions[name] = True, ""
        request = site.variants.request
        if site.guarded and site.variants.unit.callees_write:
            advice = (
                "The call is not inlined, so its half-done work could not be undone. Catch the exception inside it."
            )
            raise Unexportable("a call inside `try` may write to its arguments, so it cannot be exported", advice)
        parameters = [each.name for each in request.parameters]
        lines = [f"def {name}({', '.join(parameters)}):"]
        translator = Translator(self.values, parameters, exact=True)
        for variant in [*site.variants.known, *(site.variants.aliased.known if site.variants.aliased else ())]:
            pair = self.module.visible(self.variant(variant, f"_{variant.function.__name__}"), parameters)
            tests = [each.test for each in translator.assumptions(variant.guard)]
            tests += [f"not {translator.text(variant.others_clash.term)}"] if variant.others_clash else []
            lines += [f"    if {conjunction(tests)}:", f"        return {pair}"]
        span = request.origin.span
        where = literal(f"line {span.line} of {os.path.basename(span.file)}")
        lines.append(f"    return {self.values.helpers.support('unforeseen_call')}({where})")
        self.module.functions[name] = block(lines)


def _only_named(variant: Variant) -> set[Resolver]:
    named: dict[bool, set[Resolver]] = {True: set(), False: set()}
    for op in variant.compiled.program.body.ops() if variant.compiled else ():
        callee = 0 if isinstance(op.function, RuntimeCall) else 1 if op.rule is Role.CALL else None
        for position, arg in enumerate(op.args):
            if isinstance(arg.type.constant, Resolver):
                named[position == callee].add(arg.type.constant)
    return named[True] - named[False]
