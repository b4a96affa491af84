"""Images, sounds, videos and arrays, each in a file of its own."""
