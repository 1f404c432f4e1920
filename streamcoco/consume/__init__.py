"""`streamcoco consume`: relabelling messages from Redis Streams and Kafka."""
