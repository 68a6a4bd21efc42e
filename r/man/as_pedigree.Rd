\name{as_pedigree}
\alias{as_pedigree}
\alias{as_precision}
\title{Pedigrees and Precision Matrices for data2}
\description{
Values for \code{data2} that are never made into a dense covariance matrix. A data frame whose first three columns are
the animal, its dam and its sire can also be given as it is.
}
\usage{
as_pedigree(table, id = 1, dam = 2, sire = 3)
as_precision(matrix, labels = rownames(matrix))
}
\arguments{
\item{table}{A data frame with a row for each animal, in any order. An unknown parent is \code{NA}, blank or 0.}
\item{id, dam, sire}{The names or positions of its columns.}
\item{matrix}{The inverse of a covariance matrix, sparse or dense, such as \code{MCMCglmm::inverseA(tree)$Ainv}.}
\item{labels}{The level that each row stands for. Levels without data are integrated over.}
}
