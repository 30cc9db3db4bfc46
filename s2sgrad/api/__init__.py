"""The public transforms and decorators. `s2sgrad` itself offers them under their lasting names."""
