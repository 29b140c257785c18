"""Shows whether a change keeps behaviour, by playing the same scripted studies before and after it."""
