package nfsclient_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"

	"rdmafs/internal/test/sandbox"
	"rdmafs/nfsclient"
)

func Example() {
	export := sandbox.Start() // It stands in for "server:/data" and "proto=rdma".
	defer export.Stop()

	ctx := context.Background()
	client, err := nfsclient.Dial(ctx, export.Source, export.Options)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)

	file, err := client.Create(ctx, "result.tmp")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	if _, err := io.WriteString(file, "loss=0.25"); err != nil { // It is on stable storage now.
		log.Fatal(err)
	}
	if err := client.Rename(ctx, "result.tmp", "result"); err != nil {
		log.Fatal(err)
	}

	data, err := fs.ReadFile(client.FS(ctx), "result")
	fmt.Println(string(data), err)
	_, err = client.Stat(ctx, "result.tmp")
	fmt.Println(errors.Is(err, fs.ErrNotExist), err)
	// Output:
	// loss=0.25 <nil>
	// true stat result.tmp: no such file or directory
}
