\name{call_method}
\alias{call_method}
\alias{call_function}
\alias{save_figure}
\alias{compare_paths}
\alias{average_models}
\alias{ancestral_states}
\alias{check_residuals}
\alias{diagnose}
\alias{heterogeneity}
\alias{impute}
\alias{marginal_contrasts}
\alias{marginal_likelihood}
\alias{marginal_means}
\alias{outliers}
\alias{paths}
\alias{plot_paths}
\alias{plot_residuals}
\alias{plot_tree}
\alias{prior_sensitivity}
\alias{r2_levels}
\alias{report}
\alias{signal}
\alias{slopes}
\alias{variance_shares}
\title{What brms Lacks}
\description{
\code{call_method()} calls any method of phyloformula's Python class \code{Fit}, and \code{call_function()} any function
of the package. The other functions on this page, such as \code{signal(fit)}, are short for
\code{call_method(fit, "signal")}. \code{marginal_contrasts()} is the method \code{contrasts}, and
\code{average_models()} the function \code{average}.
}
\usage{
call_method(fit, name, ...)
call_function(name, ...)
save_figure(figure, file, ...)
}
\arguments{
\item{fit}{A fit that phyloformula sampled, in this session or an earlier one.}
\item{name}{The name of the method or function in phyloformula's manual.}
\item{...}{Its arguments, as the manual names them. Write a list or a named vector for a dict, and \code{NULL} for None.}
\item{figure, file}{A figure that a method returned, and the path of a PDF, SVG or PNG file.}
}
\value{
Tables are data frames, and draws are arrays. Figures are drawn when printed. Any other result prints as it does in
Python, and gives its parts and methods with \code{$}.
}
