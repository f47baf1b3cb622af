package keys

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/hpke"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/crypto/argon2"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// testdata/format1.json was written by tdefs. Every later release must open it.
const (
	goldenPassphrase  = "correct horse"
	goldenKey         = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
	goldenRecoveryKey = "3J32-QDYZ-VZPD-C16T-HP91-P4VM-KSFK-P0A2-0F5E-ME3Q-TF4Y-VP6W-RR3T-Y5ZX"
)

var goldenGenerations = map[string]string{
	"2ab1256a531d406cc4daeb1f7721a8b1": "5a876f9e61b0991c82cc43779e2f92794ae6e709d026513ae92a3f01201a5a64",
	"ba7ddbbe03c158ff1cf85db561927c0e": "1ee698848e6c80c6d88b746fd7c8cb607e4777ee76bc607f4aa6677f4488535b",
}

func TestFormat1Opens(t *testing.T) {
	for _, secret := range []*Secret{
		must(Passphrase([]byte(goldenPassphrase))),
		FileKey([32]byte(must(hex.DecodeString(goldenKey)))),
		must(ParseRecoveryKey(goldenRecoveryKey)),
	} {
		set, got := mustUnlock(t, "testdata/format1.json", secret).Set(), make(map[string]string)
		for _, id := range set.Generations() {
			key, _ := set.Key(id)
			got[id.String()] = hex.EncodeToString(key)
		}
		if !maps.Equal(got, goldenGenerations) {
			t.Errorf("%s gave %v", secret.slotType, got)
		}
	}
}

// This decoder follows docs/format.md, and calls nothing of the package.
func TestFormat1AsDocumented(t *testing.T) {
	var doc tree
	testenv.Must(t, json.Unmarshal(must(os.ReadFile("testdata/format1.json")), &doc))
	binary := func(value any) []byte { return must(base64.StdEncoding.DecodeString(value.(string))) }
	id := func(value any) []byte { return must(hex.DecodeString(value.(string))) }
	kdf := func(secret, salt []byte, purpose string) []byte {
		return must(hkdf.Key(sha256.New, secret, salt, "tdefs keyring 1 "+purpose, 32))
	}
	open := func(key, box, associated []byte) []byte {
		return must(must(cipher.NewGCM(must(aes.NewCipher(key)))).Open(nil, box[:12], box[12:], associated))
	}
	volume, tag, sum := id(doc["volume"]), binary(doc["mac"]), binary(doc["checksum"])

	delete(doc, "mac")
	delete(doc, "checksum")
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	testenv.Must(t, encoder.Encode(doc))
	covered := bytes.TrimSpace(buffer.Bytes())
	if sha256.Sum256(slices.Concat(covered, tag)) != [32]byte(sum) {
		t.Error("the checksum differs")
	}

	slot := doc.item("slots", 0)
	salt, cost := binary(slot.object("params")["salt"]), slot.object("params").object("argon2id")
	material := argon2.IDKey([]byte(goldenPassphrase), salt,
		uint32(cost["passes"].(float64)), uint32(cost["memory_kib"].(float64)), uint8(cost["lanes"].(float64)), 32)
	secrets := open(kdf(material, salt, "slot"), binary(slot["sealed_secrets"]), slices.Concat(volume, binary(slot["public_key"])))
	private := must(must(hpke.NewKEM(0x0051)).NewPrivateKey(secrets[32:64]))
	root := must(hpke.Open(private, must(hpke.NewKDF(1)), must(hpke.NewAEAD(2)),
		slices.Concat([]byte("tdefs keyring 1 root"), volume), binary(slot["sealed_root"])))

	h := hmac.New(sha256.New, kdf(slices.Concat(secrets[:32], root), volume, "mac"))
	if h.Write(covered); !bytes.Equal(h.Sum(nil), tag) {
		t.Error("the MAC differs")
	}
	for i := range len(goldenGenerations) {
		g := doc.item("generations", i)
		key := open(kdf(root, volume, "generation"), binary(g["sealed_key"]), id(g["id"]))
		if hex.EncodeToString(key) != goldenGenerations[g["id"].(string)] {
			t.Errorf("generation %s has the key %x", g["id"], key)
		}
	}
}
