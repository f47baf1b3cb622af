package clustertest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// startVault starts a Vault that has the cluster review its logins, and returns its address.
func (c cluster) startVault() string {
	program := testenv.NeedProgram(c.t, "vault")
	address := "127.0.0.1:" + freePort(c.t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"HOME=" + c.dir, "VAULT_ADDR=http://" + address, "VAULT_TOKEN=root"}
		return cmd
	}
	vault := func(line string) { testenv.RunCommand(c.t, command(strings.Fields(line)...)) }
	c.start("vault", command("server", "-dev", "-dev-no-store-token", "-dev-listen-address", address, "-dev-root-token-id", "root"))
	testenv.Eventually(c.t, "Vault to start", func() bool { return testenv.TryCommand(c.t, command("secrets", "enable", "transit")).Code == 0 })

	c.kubectl("create", "serviceaccount", "vault")
	c.kubectl("create", "clusterrolebinding", "vault", "--clusterrole", "system:auth-delegator", "--serviceaccount", "default:vault")
	testenv.Must(c.t, os.WriteFile(c.dir+"/policy", []byte(`path "transit/+/db-*" { capabilities = ["update"] }`), 0o600))
	vault("policy write db " + c.dir + "/policy")
	vault("auth enable kubernetes")
	vault("write auth/kubernetes/config disable_local_ca_jwt=true kubernetes_host=https://127.0.0.1:" + c.port +
		" kubernetes_ca_cert=@" + c.dir + "/tls.crt token_reviewer_jwt=" + c.kubectl("create", "token", "vault"))
	vault("write auth/kubernetes/role/driver bound_service_account_names=tdefs-csi bound_service_account_namespaces=tdefs token_policies=db")
	for _, key := range []string{"db-default", "db-tenant", "forbidden"} {
		vault("write -f transit/keys/" + key)
	}
	return "http://" + address
}

// testVault gives the driver the chart's Vault flags, and its service account's token.
func (c cluster) testVault(t *testing.T) {
	c.t = t
	testenv.Run(t, "helm", "upgrade", "tdefs", testenv.Source(t, "charts/tdefs-csi"), "-n", "tdefs",
		"--set", "vault.key=db-default,vault.role=driver,vault.address="+c.startVault())
	d := csirig.New(t)
	d.Flags = slices.DeleteFunc(c.argsOf("driver"), func(arg string) bool { return !strings.HasPrefix(arg, "--vault-") })
	d.Flags = append(d.Flags, "--vault-jwt-file", d.Dir+"/token")
	logInAs := func(namespace, account string) {
		testenv.Must(t, os.WriteFile(d.Dir+"/token", []byte(c.kubectl("-n", namespace, "create", "token", account)), 0o600))
	}
	logInAs("tdefs", "tdefs-csi")
	d.Start()

	testenv.Must(t, d.Published("plain").Unpublish())
	tenant := d.Claim("tenant")
	tenant.Parameters = map[string]string{"vaultKey": "forbidden"}
	if err := tenant.Create(); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Errorf("with a key that the policy forbids: %v", err)
	}
	tenant.Parameters["vaultKey"] = "db-tenant"
	testenv.Must(t, tenant.Create())
	logInAs("default", "vault")
	if err := tenant.Publish(); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("with another account's token: %v", err)
	}
	logInAs("tdefs", "tdefs-csi")
	testenv.Must(t, tenant.Publish())
	testenv.Must(t, tenant.Unpublish())
}
