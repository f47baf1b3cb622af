package cli

import (
	"crypto/rand"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/tweak"
)

const maxSpeedDuration = time.Minute

// cipherSpeed is one line of the report. A megabyte is 10^6 bytes, as it is
// for OpenSSL.
type cipherSpeed struct {
	Cipher         blockcipher.Algorithm `json:"cipher"`
	Implementation string                `json:"implementation"`
	Encrypt        int64                 `json:"encrypt_mb_s"`
	Decrypt        int64                 `json:"decrypt_mb_s"`
}

func speedCommand() *cli.Command {
	return &cli.Command{
		Name:  "speed",
		Usage: "measure each cipher on this processor",
		Description: `Encrypts and decrypts 8 KiB blocks in memory on one core, and names the
implementation in use. It reads and writes no file.

Examples:
  tdefs speed
  tdefs speed --cipher aes-256-xts --duration 3s --json`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "cipher", Usage: "measure only the cipher `NAME`"},
			&cli.DurationFlag{Name: "duration", Value: 300 * time.Millisecond, Usage: "spend `TIME` on each figure, at most 1m"},
			jsonFlag(),
		},
		Action: runSpeed,
	}
}

func runSpeed(c *cli.Context) error {
	if _, err := arguments(c); err != nil {
		return err
	}
	duration := c.Duration("duration")
	if duration <= 0 || duration > maxSpeedDuration {
		return usageError(c, "--duration must be above zero and at most 1m, not %v", duration)
	}
	algorithms := blockcipher.Algorithms()
	if c.IsSet("cipher") {
		a, err := blockcipher.Parse(c.String("cipher"))
		if err != nil {
			return usageError(c, "%w", err)
		}
		algorithms = []blockcipher.Algorithm{a}
	}

	var report []cipherSpeed
	for _, a := range algorithms {
		speed, err := measureCipher(a, duration)
		if err != nil {
			return err
		}
		report = append(report, speed)
	}
	if c.Bool("json") {
		return printJSON(c, report)
	}
	const columns = "%-12v  %-14v  %12v  %12v"
	say(c, columns, "CIPHER", "IMPLEMENTATION", "ENCRYPT MB/s", "DECRYPT MB/s")
	for _, s := range report {
		say(c, columns, s.Cipher, s.Implementation, s.Encrypt, s.Decrypt)
	}
	if !blockcipher.Hardware() {
		warn(c, "this build or processor has no AES assembly, so encryption is slow and may leak keys through timing")
	}
	return nil
}

func measureCipher(a blockcipher.Algorithm, duration time.Duration) (cipherSpeed, error) {
	// The block is random so that no cell takes the short cut for zeros.
	random := make([]byte, tweak.BlockSize+a.KeySize())
	if _, err := rand.Read(random); err != nil {
		return cipherSpeed{}, err
	}
	buffer, key := random[:tweak.BlockSize], random[tweak.BlockSize:]
	cipher, err := blockcipher.New(a, key)
	if err != nil {
		return cipherSpeed{}, err
	}
	defer cipher.Wipe()

	rate := func(crypt func(dst, src []byte, block uint64, cell int)) int64 {
		const blocksPerClockRead = 64
		for start, block := time.Now(), uint64(0); ; {
			for range blocksPerClockRead {
				crypt(buffer, buffer, block, 0)
				block++
			}
			if elapsed := time.Since(start); elapsed >= duration {
				return int64(float64(block*tweak.BlockSize)/1e6/elapsed.Seconds() + 0.5)
			}
		}
	}
	return cipherSpeed{a, blockcipher.Implementation(), rate(cipher.Encrypt), rate(cipher.Decrypt)}, nil
}
