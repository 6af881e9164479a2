// Command delay relays TCP between two ports of the loopback address, and holds each reply back for a time.
// It stands in for netem, which not every kernel has.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	listen, to := flag.String("listen", "", "the `PORT` for clients"), flag.String("to", "", "the server's `PORT`")
	by := flag.Duration("by", time.Millisecond, "the delay")
	flag.Parse()
	listener, err := net.Listen("tcp", "127.0.0.1:"+*listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Added round trip: %v.\n", *by)
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go relay(client, "127.0.0.1:"+*to, *by)
	}
}

type chunk struct {
	data []byte
	due  time.Time
}

func relay(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		log.Print(err)
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	held := make(chan chunk, 1024)
	go func() {
		defer close(held)
		for buffer := make([]byte, 256<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			held <- chunk{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for c := range held {
		for time.Until(c.due) > 0 { // Go's own sleep rounds to a millisecond.
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(time.Until(c.due)))), nil)
		}
		_, _ = client.Write(c.data)
	}
}
