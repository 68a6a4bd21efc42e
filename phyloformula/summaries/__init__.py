"""Tables, diagnostics, signal, hypotheses and printing."""
