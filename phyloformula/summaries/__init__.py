"""Tables, diagnostics, signal, paths and printing."""
