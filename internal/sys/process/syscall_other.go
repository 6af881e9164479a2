//go:build !amd64

package process

var olderLookingCalls []int
