package fuse_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"rdmafs/cache"
	"rdmafs/fuse"
	"rdmafs/internal/test/sandbox"
	"rdmafs/nfsclient"
)

func Example() {
	export := sandbox.Start() // It stands in for "server:/data" and "proto=rdma".
	defer export.Stop()
	dir, err := os.MkdirTemp("", "mnt")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(dir)

	ctx := context.Background()
	client, err := nfsclient.Dial(ctx, export.Source, export.Options)
	if err != nil {
		log.Fatal(err)
	}
	fs, err := cache.New(client)
	if err != nil {
		log.Fatal(err)
	}
	server, err := fuse.Mount(fs, dir)
	if err != nil {
		log.Fatal(err)
	}

	job := exec.Command("sh", "-c", `echo loss=0.25 >"$0/result"; cat "$0/result"`, dir)
	job.Stdout = os.Stdout
	fmt.Println(errors.Join(job.Run(), server.Unmount(ctx), fs.Close(ctx), client.Close(ctx)))
	// Output:
	// loss=0.25
	// <nil>
}
