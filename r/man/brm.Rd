\name{brm}
\alias{brm}
\alias{brm_multiple}
\alias{combine_models}
\alias{update.phyloformula_fit}
\alias{phyloformula}
\title{Fit a brms Model with phyloformula}
\description{
\code{brm()}, \code{brm_multiple()}, \code{combine_models()} and \code{update()} take the arguments of
\code{brms::\link[brms]{brm}} and its relatives. They sample with the Python package phyloformula and return a
\code{brmsfit}. A model that phyloformula cannot fit goes to brms, with a message that says why.
}
\details{
\code{data2} also takes a \code{phylo}, which is scaled to a mean tip depth of 1; a \code{multiPhylo}, whose trees are
each fitted and then pooled; and a pedigree (see \code{\link{as_pedigree}}). Formulas also take phyloformula's own
terms, such as \code{(1 | gr(species, cov = pagel(A)))}.

\code{loo()}, \code{waic()}, \code{kfold()} and \code{bayes_factor()} use phyloformula's methods, and a new species is
predicted from its relatives. The page \file{docs/r.md} of the project lists every difference from brms.
}
\seealso{\code{\link{call_method}}, \code{\link{save_fit}}}
\examples{
\dontrun{
fit <- brm(egg ~ mass + (1 | gr(species, cov = A)), birds, data2 = list(A = tree))
summary(fit)
}
}
