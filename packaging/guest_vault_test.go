//go:build guest

package packaging

import (
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/dev/vm"
)

// vaultFunctions drive a Vault in the guest through its API: its own client
// takes long to start under emulation.
const vaultFunctions = `
api() { curl --fail --silent -H "X-Vault-Token: $(cat /etc/tdefs/token)" -d "$2" http://127.0.0.1:8200/v1/$1; }
start_vault() {
	systemd-run -q -u vault /host/tools/vault/bin/vault server -config /root/vault.hcl
	await curl --silent http://127.0.0.1:8200/v1/sys/seal-status
}
unseal() { api sys/unseal "$(jq '{key: .keys[0]}' /root/vault.json)"; }
FLAGS='--vault-addr http://127.0.0.1:8200 --vault-key pg --vault-token-file /etc/tdefs/token'
`

// TestGuestVault boots with Vault absent and then sealed, for a unit and for fstab.
func TestGuestVault(t *testing.T) {
	testenv.NeedProgram(t, "vault")
	// People can log in while PostgreSQL, and so multi-user.target, waits for Vault.
	s := newServer(t, vm.Options{UpAt: "systemd-user-sessions.service"})
	fstab := strings.NewReplacer("pg-main", "other", "https://vault.example.com", "http://127.0.0.1").Replace(guide(t, "fstab", "4."))
	moveIn := strings.ReplaceAll(guide(t, "sh", "3.", "4."), `--key-command "$(key $VOLUME)"`, "$FLAGS")
	moveIn = strings.ReplaceAll(moveIn, "\nOPTIONS=", "\nUNLOCK=$FLAGS --key-timeout 10s\nOPTIONS=")

	s.step("set Vault up", vaultFunctions+`
		cat >/root/vault.hcl <<-END
			storage "file" { path = "/root/vault" }
			listener "tcp" { tls_disable = true }
			disable_mlock = true
		END
		install -m 600 /dev/null /etc/tdefs/token
		start_vault
		api sys/init '{"secret_shares": 1, "secret_threshold": 1}' >/root/vault.json
		jq -r .root_token /root/vault.json >/etc/tdefs/token
		unseal
		await api sys/mounts/transit '{"type": "transit"}'
		api transit/keys/pg '{}'
		for volume in $VOLUME $VOLUME-wal other; do tdefs init $FLAGS --owner postgres /var/lib/tdefs/$volume; done
		mkdir /srv/other
		echo '`+fstab+`' >>/etc/fstab`)
	s.step("encrypt a cluster", vaultFunctions+"make_cluster\n"+moveIn+"touch /host/share/commits")
	s.Reboot()
	s.step("wait for Vault", vaultFunctions+`
		restarts() { [ $(systemctl show --value --property NRestarts tdefs@$VOLUME) -ge $1 ]; }
		await restarts 1
		start_vault
		await restarts $(($(systemctl show --value --property NRestarts tdefs@$VOLUME) + 2))
		not answers
		is srv-other.mount ActiveState activating
		unseal
		check_data
		archives
		await is srv-other.mount ActiveState active
		await is multi-user.target ActiveState active
		tdefs status --quick /srv/other`)
	s.step("a refused token", `
		echo hvs.wrong >/etc/tdefs/token
		systemctl stop tdefs@$VOLUME
		not systemctl start tdefs@$VOLUME
		is tdefs@$VOLUME ActiveState failed
		is tdefs@$VOLUME ExecMainStatus 6
		not answers`)
	s.PowerOff()
}
