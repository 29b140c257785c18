"""Whether advised fleets hold, on servers and balancers that share no code with the product."""
