"""The method that `plots` calls for ancestral states."""

from phyloformula.results import ancestors
from phyloformula.results.posterior import Posterior


class History(Posterior):
    ancestral_states = ancestors.ancestral_states
