"""Code that several of our backends share. Like them, it is written on the plugin API."""
