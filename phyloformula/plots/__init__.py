"""Pictures of fits, trees and covariances, on matplotlib, which is imported only when one is drawn."""
