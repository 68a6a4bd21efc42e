\name{save_fit}
\alias{save_fit}
\title{Save a Fit for Python}
\description{
Writes the model, the columns that it uses and its draws to one file, which \code{phyloformula.load()} opens in Python.
To keep a fit for R, use \code{saveRDS()} or the argument \code{file} of \code{\link{brm}}.
}
\usage{save_fit(fit, file)}
\arguments{
\item{fit}{A fit that phyloformula sampled.}
\item{file}{The path, such as \code{"fit.pfit"}. A file that is no saved fit is never replaced.}
}
