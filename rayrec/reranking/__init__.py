"""The second stage: named features of a shortlist, and the network that reads them."""
