//go:build interop

package gss

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
	"unsafe"

	"rdmafs/internal/sys/clib"
)

// realm runs a KDC of MIT's on loopback whose keys are all of one type. It returns the keytab of the user and the service.
func realm(t *testing.T, keyType string) string {
	dir := t.TempDir()
	config, keytab := filepath.Join(dir, "krb5.conf"), filepath.Join(dir, "keytab")
	text := fmt.Sprintf(`[libdefaults]
default_realm = GSS.TEST
dns_canonicalize_hostname = false
qualify_shortname = ""
udp_preference_limit = 1
permitted_enctypes = %[1]s
[realms]
GSS.TEST = {
kdc = 127.0.0.1:%[3]d
kdc_listen = 127.0.0.1:%[3]d
kdc_tcp_listen = 127.0.0.1:%[3]d
database_name = %[2]s/database
key_stash_file = %[2]s/stash
master_key_type = %[1]s
supported_enctypes = %[1]s:normal
}
`, keyType, dir, freePort(t))
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{"KRB5_CONFIG": config, "KRB5_KDC_PROFILE": config, "KRB5_KTNAME": keytab, "KRB5RCACHETYPE": "none"} {
		t.Setenv(name, value)
	}
	script := `kdb5_util create -s -P test && printf '%s\n' 'addprinc -randkey user' 'addprinc -randkey nfs/localhost' "ktadd -k $0 user nfs/localhost" | kadmin.local`
	if output, err := exec.Command("sh", "-c", script, keytab).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	kdc := exec.Command("krb5kdc", "-n")
	if err := kdc.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = kdc.Process.Kill(); _ = kdc.Wait() })
	return keytab
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func beginOnceTheKDCIsUp(t *testing.T, initiator *Initiator) *Handshake {
	for tries := 0; ; tries++ {
		handshake, err := initiator.Begin(t.Context())
		if err == nil {
			return handshake
		} else if tries == 600 {
			t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func TestInteropTokensWithMIT(t *testing.T) {
	var accept, getMIC, verifyMIC, wrap, unwrap function
	if err := clib.Resolve(libraryName, clib.Local, install, map[string]*function{
		"gss_accept_sec_context": &accept, "gss_get_mic": &getMIC, "gss_verify_mic": &verifyMIC, "gss_wrap": &wrap, "gss_unwrap": &unwrap,
	}); err != nil {
		t.Fatal(err)
	}
	for _, keyType := range []string{"aes128-cts-hmac-sha1-96", "aes256-cts-hmac-sha1-96", "aes128-cts-hmac-sha256-128", "aes256-cts-hmac-sha384-192"} {
		t.Run(keyType, func(t *testing.T) {
			check := func(what string, status Status) {
				if t.Helper(); status.Failed() {
					t.Fatalf("%s: %s", what, status.text())
				}
			}
			initiator := NewInitiator("localhost", Credentials{Keytab: realm(t, keyType), Principal: "user"})
			handshake := beginOnceTheKDCIsUp(t, initiator)
			defer handshake.Close()
			var theirs handle
			var out buffer
			check("accepting", accept.call(uintptr(unsafe.Pointer(&theirs)), 0, uintptr(unsafe.Pointer(bufferOf(handshake.Token))), 0, 0, 0, uintptr(unsafe.Pointer(&out)), 0, 0, 0))
			defer theirs.release(lib.deleteContext)
			ours, err := handshake.Finish(out.take())
			if err != nil || initiator.Principal() != "user@GSS.TEST" {
				t.Fatal(err, initiator.Principal())
			}
			for _, size := range []int{1, 15, 16, 17, 32, 100_003} {
				message := bytes.Repeat([]byte("abcdefg"), size)[:size]
				check("our signature", verifyMIC.call(uintptr(theirs), uintptr(unsafe.Pointer(bufferOf(message))), uintptr(unsafe.Pointer(bufferOf(ours.AppendMIC(nil, message)))), 0))
				check("our seal", unwrap.call(uintptr(theirs), uintptr(unsafe.Pointer(bufferOf(sealCopy(ours, message)))), uintptr(unsafe.Pointer(&out)), 0, 0))
				if !bytes.Equal(out.take(), message) {
					t.Errorf("MIT read %d bytes wrongly", size)
				}
				check("signing", getMIC.call(uintptr(theirs), 0, uintptr(unsafe.Pointer(bufferOf(message))), uintptr(unsafe.Pointer(&out))))
				if err := ours.VerifyMIC(out.take(), message); err != nil {
					t.Error(size, err)
				}
				check("sealing", wrap.call(uintptr(theirs), 1, 0, uintptr(unsafe.Pointer(bufferOf(message))), 0, uintptr(unsafe.Pointer(&out))))
				if got, err := ours.Unseal(out.take()); err != nil || !bytes.Equal(got, message) {
					t.Error(size, err)
				}
			}
		})
	}
}
