"""What a shell prints for a signal, in the languages that the C library is translated into."""

KILLED = (
    'Killed', '已杀死', '強制結束', '已砍掉', '強制終了', '죽었음', 'Getötet', 'Processus arrêté',
    'Terminado (killed)', 'Morto', 'Ucciso', 'Убито', 'Вбито', 'Unicestwiony', 'Zabit (SIGKILL)',
    'Süreç durduruldu', 'Geëlimineerd', 'Dödad', 'Tapettu', 'Terbunuh', 'Bị buộc kết thúc',
)  # fmt: skip
BUS_ERROR = (
    'Bus error', '总线错误', '匯流排錯誤', 'バスエラー', '버스 오류', 'Bus-Zugriffsfehler',
    'Erreur du bus', 'Error del bus', 'Erro no barramento', 'Errore di bus', 'Ошибка шины',
)  # fmt: skip
