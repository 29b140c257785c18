"""Code that runs under the interpreter that has optimum-neuron."""
