package gss

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(text)
	if err != nil {
		panic(err)
	}
	return b
}

func wantHex(t *testing.T, got []byte, want string) {
	t.Helper()
	if hex.EncodeToString(got) != want {
		t.Errorf("got %x, want %s", got, want)
	}
}

// RFC 3961 appendix A.1.
func TestFold(t *testing.T) {
	for in, want := range map[string]string{
		"012345": "be072631276b1955", "password": "78a07b6caf85fa", "kerberos": "6b65726265726f737b9b5b2b93132b93",
		"Q": "518a54a215a8452a518a54a215a8452a518a54a215",
	} {
		wantHex(t, fold([]byte(in), len(want)/2), want)
	}
}

// RFC 3962 appendix B.
func TestCiphertextStealing(t *testing.T) {
	const plain = "I would like the General Gau's Chicken, please, and wonton soup."
	b := newAES([]byte("chicken teriyaki"))
	for _, want := range []string{
		"c6353568f2bf8cb4d8a580362da7ff7f97",
		"fc00783e0efdb2c1d445d4c8eff7ed2297687268d6ecccc0c07b25e25ecfe5",
		"39312523a78662d5be7fcbcc98ebf5a897687268d6ecccc0c07b25e25ecfe584",
	} {
		text := []byte(plain[:len(want)/2])
		encryptCTS(b, text)
		wantHex(t, text, want)
		if decryptCTS(b, text); string(text) != plain[:len(text)] {
			t.Errorf("decrypted to %q", text)
		}
	}
}

// RFC 8009 appendix A.
func TestSHA2Vectors(t *testing.T) {
	const usage, counting = 2, "000102030405060708090a0b0c0d0e0f1011121314"
	keys := map[EncryptionType][]byte{
		AES128SHA256: unhex("3705d96080c17728a0e800eab6e0d23c"),
		AES256SHA384: unhex("6d404d37faf79f9df0d33568d320669800eb4836472ea8a026d16b7182460c52"),
	}
	for kind, want := range map[EncryptionType]string{
		AES128SHA256: "d78367186643d67b411cba9139fc1dee", AES256SHA384: "45ee791567eefca37f4ac1e0222de80d43c3bfa06699672a",
	} {
		p := profiles[kind]
		wantHex(t, p.checksummer(p.derive(keys[kind], usage, forChecksum)).appendSum(nil, nil, unhex(counting)), want)
	}
	for _, c := range []struct {
		kind             EncryptionType
		size             int
		confounder, want string
	}{
		{AES128SHA256, 0, "7e5895eaf2672435bad817f545a37148", "ef85fb890bb8472f4dab20394dca781dad877eda39d50c870c0d5a0a8e48c718"},
		{AES128SHA256, 16, "56ab21713ff62c0a1457200f6fa9948f", "3517d640f50ddc8ad3628722b3569d2ae07493fa8263254080ea65c1008e8fc295fb4852e7d83e1e7c48c37eebe6b0d3"},
		{AES128SHA256, 21, "a7a4e29a4728ce10664fb64e49ad3fac", "720f73b18d9859cd6ccb4346115cd336c70f58edc0c4437c5573544c31c813bce1e6d072c186b39a413c2f92ca9b8334a287ffcbfc"},
		{AES256SHA384, 6, "b80d3251c1f6471494256ffe712d0b9a", "4ed7b37c2bcac8f74f23c1cf07e62bc7b75fb3f637b9f559c7f664f69eab7b6092237526ea0d1f61cb20d69d10f2"},
	} {
		s := profiles[c.kind].sealer(keys[c.kind], usage)
		text := slices.Concat(unhex(c.confounder), unhex(counting)[:c.size], make([]byte, s.integrity.size))
		s.seal(text)
		wantHex(t, text, c.want)
		if plain, ok := s.open(text); !ok || !bytes.Equal(plain, unhex(counting)[:c.size]) {
			t.Errorf("opened as %x, %v", plain, ok)
		}
	}
}

func pair(kind EncryptionType) (initiator, acceptor *Context) {
	key := Key{Type: kind, Value: make([]byte, profiles[kind].keySize), AcceptorSubkey: true}
	initiator, _ = NewContext(key)
	key.Acceptor = true
	acceptor, _ = NewContext(key)
	return initiator, acceptor
}

func sealCopy(c *Context, message []byte) []byte {
	token := make([]byte, c.SealedSize(len(message)))
	copy(token[SealOffset:], message)
	c.Seal(token)
	return token
}

func TestEveryChangeIsCaught(t *testing.T) {
	message := []byte("twenty-three bytes here")
	for kind := range profiles {
		t.Run(fmt.Sprint(kind), func(t *testing.T) {
			us, them := pair(kind)
			for _, c := range []struct {
				token, reflected []byte
				check            func([]byte) error
			}{
				{them.AppendMIC(nil, message[:5], message[5:]), us.AppendMIC(nil, message), func(token []byte) error { return us.VerifyMIC(token, message) }},
				{sealCopy(them, message), sealCopy(us, message), func(token []byte) error { _, err := us.Unseal(token); return err }},
			} {
				if c.check(slices.Clone(c.token)) != nil || c.check(c.reflected) == nil {
					t.Fatal("the peer's token must pass, and our own must not")
				}
				for i := range c.token {
					changed := slices.Clone(c.token)
					changed[i] ^= 0x10
					if !errors.Is(c.check(changed), ErrBadToken) || !errors.Is(c.check(slices.Clone(c.token[:i])), ErrBadToken) {
						t.Errorf("a change or a cut at byte %d passed", i)
					}
				}
			}
		})
	}
}

func TestARotatedTokenIsUnsealed(t *testing.T) {
	us, them := pair(AES256SHA1)
	for _, rotation := range []int{1, 28, 1000} {
		token := sealCopy(them, []byte("message"))
		body := token[headerSize:]
		cut := len(body) - rotation%len(body)
		token = slices.Concat(token[:headerSize], body[cut:], body[:cut])
		binary.BigEndian.PutUint16(token[6:], uint16(rotation))
		if got, err := us.Unseal(token); err != nil || string(got) != "message" {
			t.Errorf("rotated by %d: %q, %v", rotation, got, err)
		}
	}
}

func FuzzTokens(f *testing.F) {
	for kind := range profiles {
		_, them := pair(kind)
		f.Add(uint8(kind-AES128SHA1), sealCopy(them, []byte("message")))
		f.Add(uint8(kind-AES128SHA1), them.AppendMIC(nil, []byte("message")))
	}
	f.Fuzz(func(t *testing.T, kind uint8, token []byte) {
		us, _ := pair(AES128SHA1 + EncryptionType(kind%4))
		if us.VerifyMIC(token, []byte("another")) == nil {
			t.Error("a forged signature passed")
		}
		if got, err := us.Unseal(slices.Clone(token)); err == nil && string(got) != "message" {
			t.Errorf("a forged token gave %q", got)
		}
	})
}
