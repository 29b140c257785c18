"""AWS Inferentia and Trainium, through optimum-neuron."""
