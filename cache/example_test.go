package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"rdmafs/cache"
	"rdmafs/internal/test/sandbox"
	"rdmafs/nfsclient"
)

// The example of package fuse mounts the cache too.
func Example() {
	export := sandbox.Start() // It stands in for "server:/data" and "proto=rdma".
	defer export.Stop()

	ctx := context.Background()
	client, err := nfsclient.Dial(ctx, export.Source, export.Options+",cache_size=1G,actimeo=60")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	fs, err := cache.New(client)
	if err != nil {
		log.Fatal(err)
	}

	// Wait for a minute at most for the server to take what was written.
	patience, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = fs.Close(patience)
	fmt.Println("lost data:", errors.Is(err, cache.ErrDataLost))
	// Output: lost data: false
}
